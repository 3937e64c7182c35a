// Runs two real bridges and channels, with the real frame codec, on a virtual clock. Only gRPC and the dialling loop are
// stand-ins. One seed chooses the limits, delays, cuts, outages and crashes. Every run checks that each message arrives once,
// in order and intact, that the memory bounds hold, that progress resumes after the faults, and that no timer is left.
import assert from 'node:assert/strict';
import { FedbridgeError } from '../../../../src/core/errors.js';
import { Random } from '../../../../src/core/random.js';
import { otherRole } from '../../../../src/core/role.js';
import { Network } from './network.js';
import { Party } from './party.js';
import { ROLES, drawScenario } from './scenario.js';
import { VirtualClock } from './virtual-clock.js';

const END_MS = 120_000;
/** Covers a redial, and the wait for a last reply that was lost. */
const SLACK_MS = 2500;

class World {
  clock = new VirtualClock();
  lives = new Map();
  outcomes = {};
  #current = {};
  #thinking = 0;
  #progressAtMs = 0;
  #complaint;

  constructor(seed, changes, note) {
    this.random = new Random('simulation', seed);
    this.scenario = { ...drawScenario(this.random), ...changes };
    this.note = note && ((...what) => note(this.clock.nowMs(), ...what));
    this.network = new Network(this.clock, this.random, this.scenario.network, this.note);
  }

  complain(complaint) {
    this.#complaint ??= complaint;
  }

  markProgress() {
    this.#progressAtMs = this.clock.nowMs();
  }

  async think(ms) {
    this.#thinking++;
    if (ms > 0) await this.clock.sleep(ms);
    this.#thinking--;
    this.markProgress();
  }

  async run() {
    const { clock, scenario } = this;
    for (const role of ROLES) clock.after(scenario[role].startsAfterMs, () => this.#live(role, ''));
    if (scenario.crash) clock.after(scenario.crash.atMs, () => this.#crash(scenario.crash));
    await clock.runUntil(END_MS, () => this.#check());
    assert.deepEqual(Object.keys(this.outcomes).sort(), ['follower', 'leader'], 'a party never finished');
    assert(clock.isIdle && this.network.ends.size === 0, 'a timer or a lane is left');
  }

  /** As a job does, a party that loses its peer waits for it to come back. */
  async #live(role, expectedRunKey) {
    const party = (this.#current[role] = this.network.parties[role] = new Party(this, role, expectedRunKey));
    void party.driver.ended.then(() => this.network.remove(party, false));
    if (this.scenario.diallers.includes(role)) for (const way of ['out', 'in']) this.network.dial(party, way);
    const error = await party.run().catch((caught) => caught);
    if (party.hasCrashed) return;
    this.note?.(`${role} ${error ? `fails: ${error.message}` : 'has closed'}`);
    this.markProgress();
    if (!error) this.outcomes[role] = 'closed';
    else if (error.code === 'PEER_LOST' && party.peer?.hasCrashed) {
      await party.driver.ended;
      void this.#live(role, otherRole(role));
    } else this.complain(`the ${role} failed: ${error.message}`);
  }

  #kill(party, isSilent) {
    party.hasCrashed = true;
    this.network.remove(party, isSilent);
    party.driver.fail(new FedbridgeError('INTERNAL', 'Killed.'));
  }

  async #crash({ role, downMs, isSilent }) {
    if (!this.#current[role] || this.outcomes[role]) return;
    this.note?.(`fault: the ${role} crashes`);
    this.#kill(this.#current[role], isSilent);
    await this.think(downMs);
    void this.#live(role, '');
  }

  /** How long a fault may go unnoticed. */
  #noticeMs(waiting) {
    const timeoutsMs = waiting.map((role) => this.scenario[role].heartbeatTimeoutMs);
    // A party whose peer has left cannot know whether its CLOSE arrived, and waits out its timeout.
    if (waiting.length === 1) return timeoutsMs[0];
    // A party learns that its peer's timeout is shorter only when they meet.
    const haveMet = waiting.every((role) => this.#current[role]?.isConnected);
    return (haveMet ? Math.min(...timeoutsMs) : Math.max(...timeoutsMs)) / 3;
  }

  #check() {
    if (this.#complaint) assert.fail(this.#complaint);
    for (const party of Object.values(this.#current)) party.checkBounds();
    const waiting = ROLES.filter((role) => !this.outcomes[role]);
    if (waiting.length === 0 || this.#thinking > 0) return;
    const party = this.#current[waiting[0]];
    if (waiting.length === 1 && party && party.peer !== this.#current[otherRole(party.role)]) {
      // Its peer finished with the life before, so nobody will come.
      this.outcomes[party.role] = 'alone';
      return this.#kill(party, false);
    }
    const idleMs = this.clock.nowMs() - Math.max(this.#progressAtMs, this.scenario.network.healAtMs);
    assert(idleMs <= this.#noticeMs(waiting) + SLACK_MS, 'nothing moves, though the faults have stopped');
  }
}

/** Runs one seed. `changes` replace parts of its scenario, and `note` is told of each frame and fault. */
export async function simulate(seed, changes = {}, note = undefined) {
  const world = new World(seed, changes, note);
  try {
    await world.run();
  } catch (cause) {
    throw new Error(`Seed ${seed} failed at ${world.clock.nowMs()} ms: ${cause.message}`, { cause });
  }
  return world;
}
