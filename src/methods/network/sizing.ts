// Defaults that fit the job. Small batches suit small data, but each costs a round trip, so larger data gets larger
// batches and a pipeline. Both parties work the choice out alike from the plan's row counts, and never from timing, so
// that runs stay reproducible. A change to this rule needs new feature names, since the peer must make the same choice.
import type { ModelFile } from '../../onnx/analysis/model-file.js';
import type { Codec } from '../../protocol/codec.js';
import type { BlockPlan } from '../../run/training/plan.js';
import { isBuiltIn } from './grow.js';
import type { NetworkOptions } from './options.js';

export interface Sizes {
  batchSize?: number;
  lr?: number;
  pipelineDepth?: number;
  codec?: Codec;
  /** Epochs without a better validation loss after which training stops. */
  patience?: number;
}

/** Data with fewer training rows keeps the options' own defaults. */
const FEWEST_ROWS = 20_000;
const FEWEST_STEPS_AN_EPOCH = 75;
const BATCH_ROWS = { smallest: 64, pipelined: 512, largest: 4096 };
const RATES = { ofSmallestBatch: 0.003, highest: 0.01 };
/**
 * On a link of 100 Mbit/s and 40 ms, the bytes of float32 alone would take longer than all the computing. Rounding
 * changes a gradient far less than its coming late does.
 */
const PIPELINE = { pipelineDepth: 12, codec: 'bf16' } as const;
const PATIENCE = { rows: 400_000, least: 3, most: 10 };

const featureOf = (name: keyof Sizes): string => `choose ${name}`;

/** The handshake's features for what this party leaves open. A size is chosen only if both parties do. */
export function sizingFeatures(options: NetworkOptions, model?: ModelFile): string[] {
  const { optimizer = 'adam', pipelineDepth = 1 } = options;
  // The rule was measured for the built-in network with Adam. Whoever asks for a pipeline has tuned the rest to it.
  const isUsers = options.model !== undefined || (model && !isBuiltIn(model));
  if (isUsers || optimizer !== 'adam' || pipelineDepth > 1) return [];
  const open = (['batchSize', 'lr', 'pipelineDepth', 'codec'] as const).filter((name) => options[name] === undefined);
  // A follower that starts from an earlier run bears a pipeline only if that run's output was normalized for one.
  const isUnsteady = options.role === 'follower' && model?.model.graph.nodes.at(-1)?.opType === 'Gemm';
  return [...open.filter((name) => !isUnsteady || name !== 'pipelineDepth'), 'patience' as const].map(featureOf);
}

/** Undefined if all stays as the schedule has it. */
export function chooseSizes(features: string[], blocks: BlockPlan[], scheduledBatchSize: number): Sizes | undefined {
  const isOpen = (name: keyof Sizes): boolean => features.includes(featureOf(name));
  const rowCount = blocks.reduce((sum, { trainCount }) => sum + trainCount, 0);
  if (rowCount < FEWEST_ROWS || !isOpen('patience')) return undefined;
  const blockRows = Math.ceil(rowCount / blocks.filter(({ trainCount }) => trainCount > 0).length);
  const batchSize = isOpen('batchSize') ? batchSizeFor(rowCount, blockRows) : scheduledBatchSize;
  // A batch never spans two blocks.
  const rowsAStep = Math.max(BATCH_ROWS.smallest, Math.min(batchSize, blockRows));
  const lr = Math.min(RATES.highest, RATES.ofSmallestBatch * Math.sqrt(rowsAStep / BATCH_ROWS.smallest));
  const isPipelined = rowsAStep > BATCH_ROWS.pipelined / 2 && rowCount / rowsAStep >= FEWEST_STEPS_AN_EPOCH;
  const sizes: Sizes = {
    batchSize,
    lr: Number(lr.toPrecision(2)),
    ...(isPipelined && isOpen('pipelineDepth') ? PIPELINE : { pipelineDepth: 1 }),
    patience: Math.min(PATIENCE.most, Math.max(PATIENCE.least, Math.ceil(PATIENCE.rows / rowCount))),
  };
  return Object.fromEntries(Object.entries(sizes).filter(([name]) => isOpen(name as keyof Sizes)));
}

function batchSizeFor(rowCount: number, blockRows: number): number {
  const size = Math.min(BATCH_ROWS.largest, 2 ** Math.floor(Math.log2(rowCount / FEWEST_STEPS_AN_EPOCH)));
  if (blockRows < rowCount) return size;
  // The batches are evened out, since a last one of a few rows would shake the model just before it is validated.
  return Math.ceil(rowCount / Math.ceil(rowCount / size));
}

export function describeSizes({ batchSize, lr, pipelineDepth, codec, patience }: Sizes): string {
  const flags = Object.entries({ 'batch-size': batchSize, lr, 'pipeline-depth': pipelineDepth, codec }).flatMap(
    ([flag, value]) => (value === undefined ? [] : `--${flag} ${value}`),
  );
  const chosen = [...flags, `early stopping after ${patience} epochs without a better validation loss`];
  return `Chosen for this many rows: ${chosen.join(', ')}.`;
}
