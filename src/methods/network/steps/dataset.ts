import type { Team } from '../../../cluster/team.js';
import { awaitedLater } from '../../../core/deferred.js';
import type { Tensors } from '../../../core/tensor.js';
import { encodeRows } from '../../../data/features/preprocess.js';
import type { Features, Preprocess } from '../../../data/features/preprocess.js';
import type { Table } from '../../../data/table/table.js';
import type { Source } from '../../../data/table/source.js';
import { weightsOf } from '../../../data/table/weights.js';
import { BatchOrder } from './batch-order.js';
import type { Batching, Cursor } from './batch-order.js';
import { readPlannedBlock } from '../../../run/training/plan.js';
import type { Plan } from '../../../run/training/plan.js';

/** The one in use, and the one read ahead. */
const BLOCKS_IN_MEMORY = 2;
const LARGE_BATCH_ROWS = 1024;

/** The leader's labels: as they are, and as training may see them. They differ under `--label-epsilon`. */
export interface Labels {
  actual: Float32Array;
  seen: Float32Array;
  weights?: Float32Array;
}

export type ReadLabels = (table: Table, rows: Int32Array) => Labels;

export interface Rows {
  rowCount: number;
  inputs: Tensors;
  labels?: Labels;
}

export interface Batch {
  /** This worker's share; undefined if it has none. */
  rows?: Rows;
  /** Over all workers. */
  totalRows: number;
  after: Cursor;
  /** How long it waited for its block to be read. */
  waitedMs: number;
}

interface Block {
  features: Features;
  labels?: Labels;
  trainRows: Int32Array;
  validRows: Int32Array;
}

/** A party's shared rows as batches. Of a directory, only the block in use and the next are in memory. */
export class Dataset {
  private readonly loaded = new Map<number, Promise<Block>>();

  constructor(
    private readonly source: Source,
    private readonly plan: Plan<{ preprocess: Preprocess }>,
    private readonly batching: Batching,
    private readonly readLabels: ReadLabels | undefined,
  ) {}

  get rows(): Plan['value']['rows'] {
    return this.plan.value.rows;
  }

  get hasWeights(): boolean {
    return this.plan.value.meanWeight !== undefined;
  }

  /** The rest of an epoch's training batches. */
  async *trainingBatches(epoch: number, from: Cursor, team: Pick<Team, 'index' | 'size'>): AsyncGenerator<Batch> {
    const order = new BatchOrder(this.plan.value.blocks, this.batching, epoch, team.size);
    let current: { index: number; block: Block; rows: Int32Array } | undefined;
    for (let step = order.stepAt(from); step; step = order.stepAt(step.after)) {
      const share = step.shares[team.index];
      let waitedMs = 0;
      if (share && share.block !== current?.index) {
        const sinceMs = performance.now();
        const block = await this.load(share.block);
        waitedMs = performance.now() - sinceMs;
        current = { index: share.block, block, rows: order.arrange(share.block, block.trainRows) };
        this.readAhead(order.nextBlock(step.after, team.index, share.block));
      }
      const rows =
        share && current
          ? gather(current.block, current.rows.subarray(share.offset, share.offset + share.rowCount))
          : undefined;
      yield { rows, totalRows: step.rowCount, after: step.after, waitedMs };
    }
  }

  /** This worker's share of the validation rows. */
  async *validationBatches({ index, size }: Pick<Team, 'index' | 'size'>): AsyncGenerator<Rows> {
    const { blocks } = this.plan.value;
    const isWhole = blocks.length === 1;
    const own = blocks.flatMap(({ validCount }, at) =>
      validCount > 0 && (isWhole || at % size === index) ? [at] : [],
    );
    const batchSize = Math.max(this.batching.batchSize, Math.min(LARGE_BATCH_ROWS, 8 * this.batching.batchSize));
    for (const [turn, at] of own.entries()) {
      const block = await this.load(at);
      this.readAhead(own[turn + 1]);
      const edge = (worker: number): number => Math.floor((block.validRows.length * worker) / size);
      const rows = isWhole ? block.validRows.subarray(edge(index), edge(index + 1)) : block.validRows;
      for (let from = 0; from < rows.length; from += batchSize)
        yield gather(block, rows.subarray(from, from + batchSize));
    }
  }

  private readAhead(index: number | undefined): void {
    if (index !== undefined) void awaitedLater(this.load(index));
  }

  private load(index: number): Promise<Block> {
    const block = this.loaded.get(index) ?? this.read(index);
    this.loaded.delete(index);
    this.loaded.set(index, block);
    for (const oldest of this.loaded.keys()) if (this.loaded.size > BLOCKS_IN_MEMORY) this.loaded.delete(oldest);
    return block;
  }

  private async read(index: number): Promise<Block> {
    const { table, shared, trainRows, validRows } = await readPlannedBlock(this.source, this.plan, index);
    const features = encodeRows(this.plan.value.preprocess, table, shared);
    const labels = this.readLabels?.(table, shared);
    const weights = weightsOf(table, shared, this.plan.value.meanWeight);
    return { features, labels: labels && { ...labels, weights }, trainRows, validRows };
  }
}

export function gather({ features, labels }: Pick<Block, 'features' | 'labels'>, rows: Int32Array): Rows {
  const pick = (values: Float32Array): Float32Array => {
    const picked = new Float32Array(rows.length);
    for (let at = 0; at < rows.length; at++) picked[at] = values[rows[at]];
    return picked;
  };
  const actual = labels && pick(labels.actual);
  return {
    rowCount: rows.length,
    inputs: features.gather(rows),
    labels: actual && {
      actual,
      seen: labels.seen === labels.actual ? actual : pick(labels.seen),
      weights: labels.weights && pick(labels.weights),
    },
  };
}
