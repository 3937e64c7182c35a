// After the last step, the parties score some rows with their exported halves, just as `predict` would: the test rows,
// the validation rows, and a sample of the training rows. Each stores what it saw, and its summary follows from that.
import { floatTensor, joined, type NumericArray, type Tensors } from '../../core/tensor.js';
import type { Preprocess } from '../../data/features/preprocess.js';
import { encodeLabels } from '../../data/features/target.js';
import type { Source } from '../../data/table/source.js';
import type { Table } from '../../data/table/table.js';
import { weightsOf } from '../../data/table/weights.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { evaluate, type ScoredRows } from '../../metrics/evaluation/evaluate.js';
import type { ColumnStability } from '../../metrics/evaluation/figures.js';
import { ColumnCounter, scoreReferenceOf, scoreStabilityOf } from '../../metrics/evaluation/stability.js';
import { type InferenceModel, loadForInference, logitsOf } from '../../onnx/inference-model.js';
import type { Codec } from '../../protocol/codec.js';
import { Cut } from '../../protocol/cut.js';
import { receiveInputs, sendActivations } from '../../protocol/joint-inference.js';
import type { Bundle } from '../../run/store/bundle.js';
import type { Reference } from '../../run/store/trained-half.js';
import type { Summary } from '../../run/summary.js';
import { type Plan, readPlannedBlock } from '../../run/training/plan.js';
import type { TrainedModel } from '../../run/training/summarize.js';
import { batchesOf } from '../common/batches.js';
import type { Training } from './setup.js';

/** Enough to put the deciles of the scores within a hundredth of the rows. */
const SAMPLE_ROWS = 10_000;
const KINDS = ['training', 'validation', 'test'] as const;
type Kind = (typeof KINDS)[number];

/** The leader's tensors are named as in `test.logits`, `test.labels` and `test.weights`. */
export type Assessment = Bundle<{
  runId: string;
  step: number;
  columns: ColumnStability[];
  typicalRow?: Reference['typicalRow'];
}>;

/** The rows that are set against the training rows. */
const comparedKind = ({ value }: Plan): Kind => (value.rows.test ? 'test' : 'validation');

async function* rowsToScore(source: Source, plan: Plan): AsyncIterable<{ kind: Kind; table: Table; rows: Int32Array }> {
  const stride = Math.ceil(plan.value.rows.train / SAMPLE_ROWS);
  let trainingCount = 0;
  for (const index of plan.value.blocks.keys()) {
    const { table, shared, trainRows, validRows, testRows } = await readPlannedBlock(source, plan, index);
    const sample = trainRows.filter(() => trainingCount++ % stride === 0);
    for (const [at, places] of [sample, validRows, testRows].entries())
      yield { kind: KINDS[at], table, rows: places.map((place) => shared[place]) };
  }
}

function load(onnx: Uint8Array, { options, context }: Training): Promise<InferenceModel> {
  return loadForInference(onnx, { threads: options.threads, signal: context.stop.signal });
}

export async function assess(
  exchange: Exchange,
  training: Training,
  plan: Plan,
  half: TrainedModel,
  step: number,
): Promise<Assessment> {
  const { runId, target, profile, schedule, chosen } = plan.value;
  // Whatever memory and limits the run's own batches and codec fitted in, these fit in too.
  const { batchSize, codec: trainedWith } = schedule as { batchSize?: number; codec?: Codec };
  // A codec that was only chosen for speed must not make the figures differ from `predict`'s.
  const codec = chosen?.codec ? undefined : trainedWith;
  const counter = new ColumnCounter(profile);
  const counts: Float64Array[] = [];
  const typical = target && training.trainer.needsTypicalRow ? new TypicalRow(half.preprocess) : undefined;
  const pieces: Record<string, Float32Array[]> = {};
  const keep = (name: string, values: Float32Array): unknown => (pieces[name] ??= []).push(values);
  const model = await load(half.onnx, training);
  try {
    const context = { exchange, cut: new Cut(exchange, half.cut, codec), model };
    for await (const { kind, table, rows } of rowsToScore(training.source, plan)) {
      if (kind === comparedKind(plan)) counts.push(counter.count(table, rows));
      for (const batch of batchesOf(half.preprocess, table, rows, batchSize)) {
        if (!target) {
          await sendActivations(context, batch.inputs);
          continue;
        }
        const inputs = await receiveInputs(context, batch);
        keep(`${kind}.logits`, await logitsOf(model, inputs));
        if (kind === 'training') typical?.add(inputs);
      }
      if (target) keep(`${kind}.labels`, encodeLabels(target, table, rows));
      const weights = weightsOf(table, rows);
      if (weights) keep(`${kind}.weights`, weights);
    }
  } finally {
    await model.close();
  }
  const tensors = Object.entries(pieces).map(([name, parts]) => {
    const values = joined(parts);
    return [name, floatTensor([values.length], values)] as const;
  });
  const value = { runId, step, columns: counter.stabilities(counts), typicalRow: typical?.finish() };
  return { value, tensors: Object.fromEntries(tensors) };
}

/** For each entry of each of the leader's inputs: its mean, or for an integer its commonest value. Lists have none. */
class TypicalRow {
  private readonly sums = new Map<string, Float64Array>();
  private readonly counts = new Map<string, Map<number, number>[]>();
  private rowCount = 0;

  constructor(private readonly preprocess: Preprocess) {}

  add(inputs: Tensors): void {
    for (const [name, { dtype, shape, data }] of Object.entries(inputs)) {
      if (this.preprocess.inputs.some((input) => input.name === name && input.lists)) continue;
      const [values, width] = [data as NumericArray, data.length / shape[0]];
      if (dtype.startsWith('float')) {
        const sums = this.sums.get(name) ?? new Float64Array(width);
        for (let at = 0; at < values.length; at++) sums[at % width] += Number(values[at]);
        this.sums.set(name, sums);
      } else {
        const counts = this.counts.get(name) ?? Array.from({ length: width }, () => new Map<number, number>());
        for (let at = 0; at < values.length; at++) {
          const value = Number(values[at]);
          counts[at % width].set(value, (counts[at % width].get(value) ?? 0) + 1);
        }
        this.counts.set(name, counts);
      }
    }
    this.rowCount += Object.values(inputs)[0].shape[0];
  }

  finish(): Record<string, number[]> {
    const mean = (sum: number): number => Number((sum / this.rowCount).toPrecision(7));
    const commonest = (counts: Map<number, number>): number => [...counts].reduce((a, b) => (b[1] > a[1] ? b : a))[0];
    return Object.fromEntries([
      ...[...this.sums].map(([name, sums]) => [name, Array.from(sums, mean)] as const),
      ...[...this.counts].map(([name, counts]) => [name, counts.map(commonest)] as const),
    ]);
  }
}

/** The logits of the `--baseline` model, for the rows that were held back. */
async function logitsAlone(
  training: Training,
  plan: Plan,
  preprocess: Preprocess,
  onnx: Uint8Array,
): Promise<Record<Kind, Float32Array[]>> {
  const pieces: Record<Kind, Float32Array[]> = { training: [], validation: [], test: [] };
  const model = await load(onnx, training);
  try {
    for await (const { kind, table, rows } of rowsToScore(training.source, plan)) {
      for (const { inputs } of kind === 'training' ? [] : batchesOf(preprocess, table, rows))
        pieces[kind].push(await logitsOf(model, inputs));
    }
    return pieces;
  } finally {
    await model.close();
  }
}

/** What the assessment adds to the summary, and what later predictions are compared with. It needs no peer. */
export async function findingsOf(
  training: Training,
  plan: Plan,
  { value, tensors }: Assessment,
  { preprocess, baseline }: TrainedModel,
): Promise<{ summary: Partial<Summary>; reference?: Reference }> {
  const { target, rows } = plan.value;
  const comparedCount = rows.test ?? rows.valid;
  const stability = comparedCount > 0 ? { rows: comparedCount, columns: value.columns } : undefined;
  if (!target) return { summary: { stability } };
  const alone = baseline && (await logitsAlone(training, plan, preprocess, baseline));
  const scored = (kind: Kind): ScoredRows => {
    const [logits, labels, weights] = ['logits', 'labels', 'weights'].map(
      (name) => tensors[`${kind}.${name}`]?.data as Float32Array | undefined,
    );
    const none = new Float32Array();
    return { logits: logits ?? none, labels: labels ?? none, weights, alone: alone && joined(alone[kind]) };
  };
  const scores = scoreReferenceOf(target, scored('training'));
  const score = scoreStabilityOf(scores, target, scored(comparedKind(plan)));
  return {
    summary: {
      validation: evaluate(target, scored('validation')),
      test: evaluate(target, scored('test')),
      stability: stability && { ...stability, score },
    },
    reference: { scores, typicalRow: value.typicalRow },
  };
}
