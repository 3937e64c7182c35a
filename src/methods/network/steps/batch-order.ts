// Which rows each worker takes at each step. Pure, so that both parties and all workers work it out alike.
import { Random } from '../../../core/random.js';
import type { BlockPlan } from '../../../run/training/plan.js';

export interface Batching {
  batchSize: number;
  seed: number;
  shuffle: boolean;
}

/** A place in a block's training rows, in this epoch's order. */
interface Place {
  block: number;
  offset: number;
}

/** How far an epoch has come. It stays valid when the number of workers changes. */
export interface Cursor {
  /** How many blocks of this epoch's order have been begun. */
  begun: number;
  /** The unfinished ones, by worker. Any beyond the last worker wait for one to come free. */
  open: (Place | null)[];
  rowsDone: number;
}

export const EPOCH_START: Cursor = { begun: 0, open: [], rowsDone: 0 };

export interface Share extends Place {
  rowCount: number;
}

export interface StepRows {
  /** By worker; null for one with nothing to do. */
  shares: (Share | null)[];
  rowCount: number;
  after: Cursor;
}

const portion = (total: number, parts: number, index: number): number =>
  Math.floor((total + parts - 1 - index) / parts);

export class BatchOrder {
  private readonly blockOrder: number[];

  constructor(
    private readonly blocks: readonly BlockPlan[],
    private readonly schedule: Batching,
    private readonly epoch: number,
    private readonly workerCount: number,
  ) {
    this.blockOrder = blocks.flatMap(({ trainCount }, block) => (trainCount > 0 ? [block] : []));
    if (schedule.shuffle && blocks.length > 1) new Random('blocks', schedule.seed, epoch).shuffle(this.blockOrder);
  }

  /** Undefined at the end of the epoch. */
  stepAt(cursor: Cursor): StepRows | undefined {
    const step = this.blocks.length === 1 ? this.splitBatch(cursor) : this.takeFromOwnBlocks(cursor);
    return step.rowCount > 0 ? step : undefined;
  }

  /** A block's training rows, in the order in which this epoch takes them. */
  arrange(block: number, trainRows: Int32Array): Int32Array {
    const { seed, shuffle } = this.schedule;
    return shuffle ? new Random('rows', seed, this.epoch, block).shuffle(trainRows.slice()) : trainRows;
  }

  /** The block that this worker goes on to after the one that it is in. */
  nextBlock(cursor: Cursor, worker: number, current: number): number | undefined {
    if (this.blocks.length === 1) return undefined;
    for (let step = this.stepAt(cursor); step; step = this.stepAt(step.after)) {
      const block = step.shares[worker]?.block;
      if (block !== undefined && block !== current) return block;
    }
    return undefined;
  }

  /** With one block, every worker holds it, and the batches are those that one worker alone would take. */
  private splitBatch({ rowsDone }: Cursor): StepRows {
    const rowCount = Math.min(this.schedule.batchSize, this.blocks[0].trainCount - rowsDone);
    const shares: (Share | null)[] = [];
    for (let worker = 0, offset = rowsDone; worker < this.workerCount; worker++) {
      const count = portion(rowCount, this.workerCount, worker);
      shares.push(count > 0 ? { block: 0, offset, rowCount: count } : null);
      offset += count;
    }
    return { shares, rowCount, after: { ...EPOCH_START, rowsDone: rowsDone + rowCount } };
  }

  private takeFromOwnBlocks(cursor: Cursor): StepRows {
    let { begun } = cursor;
    const waiting = cursor.open.slice(this.workerCount);
    const shares: (Share | null)[] = [];
    const open: (Place | null)[] = [];
    for (let worker = 0; worker < this.workerCount; worker++) {
      let place: Place | null | undefined = cursor.open[worker];
      while (!place && waiting.length > 0) place = waiting.shift();
      if (!place && begun < this.blockOrder.length) place = { block: this.blockOrder[begun++], offset: 0 };
      const left = place ? this.blocks[place.block].trainCount - place.offset : 0;
      const rowCount = Math.min(left, Math.max(1, portion(this.schedule.batchSize, this.workerCount, worker)));
      shares.push(place ? { rowCount, ...place } : null);
      open.push(place && rowCount < left ? { block: place.block, offset: place.offset + rowCount } : null);
    }
    const rowCount = shares.reduce((sum, share) => sum + (share?.rowCount ?? 0), 0);
    return { shares, rowCount, after: { begun, open: [...open, ...waiting], rowsDone: cursor.rowsDone + rowCount } };
  }
}
