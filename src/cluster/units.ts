import { awaitedLater, deferred } from '../core/deferred.js';
import type { Deferred } from '../core/deferred.js';
import { FedbridgeError } from '../core/errors.js';
import { quoted } from '../core/text.js';

/** A block that kills three workers in turn would kill them all. */
const MAX_ATTEMPTS = 3;

export type UnitState = 'pending' | 'running' | 'done' | 'failed' | 'cancelled';
export type UnitCounts = Record<UnitState, number>;

interface Unit<Result> {
  id: string;
  state: UnitState;
  attempts: number;
  result?: Deferred<Result>;
}

/** Units of work, handed to whichever worker is free, with their results given back in order. */
export class UnitQueue<Result> {
  private readonly counts: UnitCounts;
  private readonly units: Unit<Result>[];
  /** The first unit whose result has not been taken. */
  private first = 0;
  private changed = deferred();
  private failure?: FedbridgeError;

  /** At most `window` results are held waiting for an earlier one. */
  constructor(
    ids: readonly string[],
    private readonly window: number,
    private readonly onChange: (counts: UnitCounts) => void,
  ) {
    this.units = ids.map((id) => ({ id, state: 'pending', attempts: 0 }));
    this.counts = { pending: ids.length, running: 0, done: 0, failed: 0, cancelled: 0 };
    onChange({ ...this.counts });
  }

  get isOver(): boolean {
    return this.counts.pending + this.counts.running === 0;
  }

  /** Gives one worker unit after unit, until none is left. If one fails, it goes back in the queue and this rejects. */
  async serve(work: (id: string) => Promise<Result>): Promise<void> {
    while (!this.isOver) {
      const unit = this.units.slice(this.first, this.first + this.window).find(({ state }) => state === 'pending');
      if (unit) await this.attempt(unit, work);
      else await this.changed.promise;
    }
  }

  async *results(): AsyncIterable<Result> {
    for (const unit of this.units) {
      if (this.failure) throw this.failure;
      yield await resultOf(unit).promise;
      unit.result = undefined;
      this.first++;
      this.announce();
    }
  }

  /** Cancels whatever is not done, and has `results` reject. */
  cancel(error: FedbridgeError): void {
    this.failure ??= error;
    for (const unit of this.units) {
      if (unit.state === 'pending' || unit.state === 'running') this.move(unit, 'cancelled');
      unit.result?.reject(this.failure);
    }
    this.announce();
  }

  private async attempt(unit: Unit<Result>, work: (id: string) => Promise<Result>): Promise<void> {
    unit.attempts++;
    this.move(unit, 'running');
    this.announce();
    try {
      const result = await work(unit.id);
      if (this.failure) return;
      this.move(unit, 'done');
      resultOf(unit).resolve(result);
    } catch (caught) {
      const isLoss = caught instanceof FedbridgeError && caught.code === 'PEER_LOST';
      if (!this.failure) this.move(unit, isLoss && unit.attempts < MAX_ATTEMPTS ? 'pending' : 'failed');
      if (isLoss && unit.state === 'failed') {
        const fault = `The block ${quoted(unit.id)} lost its worker ${MAX_ATTEMPTS} times.`;
        this.cancel(new FedbridgeError('PEER_FAILED', `${fault} Look at the workers' logs, and at their memory.`));
      }
      throw caught;
    } finally {
      this.announce();
    }
  }

  private move(unit: Unit<Result>, state: UnitState): void {
    this.counts[unit.state]--;
    this.counts[(unit.state = state)]++;
  }

  private announce(): void {
    this.onChange({ ...this.counts });
    this.changed.resolve();
    this.changed = deferred();
  }
}

function resultOf<Result>(unit: Unit<Result>): Deferred<Result> {
  unit.result ??= deferred();
  void awaitedLater(unit.result.promise);
  return unit.result;
}
