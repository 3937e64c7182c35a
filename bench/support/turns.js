// Long runs that take short turns on the machine. On a shared host, speed drifts too fast to compare whole runs.
import { setTimeout } from 'node:timers/promises';

/** As long as the default interval between checkpoints, so that each turn holds one. */
export const TURN_MS = 1000;
const POLL_MS = 50;

/** A run of several processes, suspended between its turns. `steps` resolves to how many it has taken. */
export class TurnTaker {
  #processes;
  #steps;
  #stepsBefore = 0;
  /** Rejects if a process ends by itself. */
  #ended;

  constructor({ processes, steps }) {
    this.#processes = processes;
    this.#steps = steps;
    this.#ended = Promise.race(processes.map(({ ended }) => ended));
  }

  static async start(run) {
    const taker = new TurnTaker(run);
    while (taker.#stepsBefore === 0) {
      await taker.#wait(POLL_MS);
      taker.#stepsBefore = await run.steps().catch(() => 0);
    }
    taker.#signal('SIGSTOP');
    return taker;
  }

  /** Resolves to the turn's steps a second. */
  async takeTurn() {
    const startMs = performance.now();
    this.#signal('SIGCONT');
    await this.#wait(TURN_MS);
    const steps = await this.#steps();
    this.#signal('SIGSTOP');
    const rate = (1000 * (steps - this.#stepsBefore)) / (performance.now() - startMs);
    this.#stepsBefore = steps;
    return rate;
  }

  async kill() {
    this.#signal('SIGKILL');
    await Promise.allSettled(this.#processes.map(({ ended }) => ended));
  }

  #wait(delayMs) {
    return Promise.race([setTimeout(delayMs), this.#ended]);
  }

  #signal(name) {
    for (const { child } of this.#processes) child.kill(name);
  }
}
