// Each party's half as plain ONNX, in standard operators. The follower's compares its values with its thresholds and
// gives a bit for each cut. The leader's takes those bits, adds its own, and sums the leaves that they lead to.
import { z } from 'zod';
import { checkFormatVersion } from '../../../core/files.js';
import { parseJson } from '../../../core/text.js';
import { bytesOf, type TensorSpec } from '../../../core/tensor.js';
import type { Bins } from '../../../data/features/binning/bins.js';
import { TREE_INPUT } from '../../../data/features/binning/tree-inputs.js';
import { GraphBuilder } from '../../../onnx/format/graph-builder.js';
import { decodeModel, encodeModel, type ValueInfo } from '../../../onnx/format/messages.js';
import { makeNode } from '../../../onnx/format/nodes.js';
import { DATA_TYPES, makeValueInfo } from '../../../onnx/format/tensors.js';
import { type CutRule, ruleOf } from './cuts.js';
import { type Forest, forestShape } from './forest.js';

const BITS = 'bits';
const METADATA_KEY = 'fedbridge.trees';
const METADATA_VERSION = 1;
/** A tensor that crosses cannot be empty, so a follower without a cut sends one bit that is always 0. */
const NEVER: CutRule = { feature: 0, above: 0, atMost: 0, isInverted: false };

const storedHalf = z.object({
  /** This party's own cuts, in the order of their first use. */
  rules: z.array(
    z.object({
      feature: z.int(),
      above: z.number().optional(),
      atMost: z.number().optional(),
      isInverted: z.boolean(),
    }),
  ),
  /** Each feature's bins, and the rules as cuts of those. A run that starts from this one needs both. */
  bins: z.array(
    z.object({
      kind: z.enum(['ordered', 'category']),
      binCount: z.int(),
      hasRest: z.boolean(),
      edges: z.array(z.number()),
      missingBin: z.int(),
    }),
  ),
  cuts: z.array(z.object({ feature: z.int(), index: z.int() })),
  /** Only in the leader's half. */
  forest: forestShape.optional(),
});

/** What a half's metadata holds: the same model as its graph, in the form that explaining or extending it needs. */
export type StoredHalf = z.infer<typeof storedHalf>;

/** Undefined if the model is not a half of trees. */
export function readStoredHalf(model: Uint8Array, path: string): StoredHalf | undefined {
  const text = decodeModel(model).metadata?.find(({ key }) => key === METADATA_KEY)?.value;
  if (text === undefined) return undefined;
  const json = parseJson(text) as { formatVersion?: unknown } | undefined;
  checkFormatVersion(path, json?.formatVersion, METADATA_VERSION);
  return storedHalf.parse(json);
}

/** The one tensor that crosses when the halves predict. */
export function bitsSpec(followerCutCount: number): TensorSpec {
  return { name: BITS, dtype: 'uint8', shape: [null, Math.max(1, followerCutCount)] };
}

class TreeGraph extends GraphBuilder {
  typed(dtype: 'float64' | 'int32' | 'bool', dims: number[], values: readonly number[]): string {
    const name = this.freshName(dtype);
    const data = { float64: Float64Array, int32: Int32Array, bool: Uint8Array }[dtype].from(values as number[]);
    this.constants.push({ name, dims, dataType: DATA_TYPES[dtype], rawData: bytesOf(data) });
    return name;
  }

  /** Booleans, with a row for each cut and a column for each row of data, so that picking a cut copies one run. */
  compare(rules: readonly CutRule[]): string {
    const column = (dtype: 'float64' | 'bool', pick: (rule: CutRule) => number): string =>
      this.typed(dtype, [rules.length, 1], rules.map(pick));
    const values = this.op('Gather', [this.op('Transpose', [TREE_INPUT]), rules.map(({ feature }) => feature)]);
    const isAbove = this.op('Greater', [values, column('float64', ({ above }) => above ?? -Infinity)]);
    const isAtMost = this.op('LessOrEqual', [values, column('float64', ({ atMost }) => atMost ?? Infinity)]);
    return this.op('Xor', [this.op('And', [isAbove, isAtMost]), column('bool', ({ isInverted }) => +isInverted)]);
  }

  cast(value: string, dtype: keyof typeof DATA_TYPES): string {
    return this.op('Cast', [value], { to: DATA_TYPES[dtype] });
  }

  /** The output is the transpose of `result`, which puts the rows of data first again. */
  encode(inputs: ValueInfo[], output: TensorSpec, result: string, half: StoredHalf): Uint8Array {
    const nodes = [...this.nodes, makeNode('Transpose', [result], [output.name])];
    return encodeModel({
      irVersion: 8,
      producer: 'fedbridge',
      opsets: [{ domain: '', version: 17 }],
      graph: { name: 'fedbridge', nodes, initializers: this.constants, inputs, outputs: [valueInfoOf(output)] },
      metadata: [{ key: METADATA_KEY, value: JSON.stringify({ formatVersion: METADATA_VERSION, ...half }) }],
    });
  }
}

function valueInfoOf({ name, dtype, shape }: TensorSpec): ValueInfo {
  return makeValueInfo(name, dtype, ['batch', ...shape.slice(1)]);
}

function dataInputs(featureCount: number): ValueInfo[] {
  return featureCount > 0 ? [makeValueInfo(TREE_INPUT, 'float64', ['batch', featureCount])] : [];
}

function ownPart(bins: Bins[], given: StoredHalf['cuts']): StoredHalf {
  const cuts = given.map(({ feature, index }) => ({ feature, index }));
  return { rules: cuts.map(({ feature, index }) => ruleOf(feature, bins[feature], index)), bins, cuts };
}

export function exportFollower(bins: Bins[], cuts: StoredHalf['cuts']): Uint8Array {
  const own = ownPart(bins, cuts);
  const { rules } = own;
  const graph = new TreeGraph('trees/');
  const bits = graph.cast(graph.compare(rules.length > 0 ? rules : [NEVER]), 'uint8');
  return graph.encode(dataInputs(bins.length), bitsSpec(rules.length), bits, own);
}

/** With `isAlone`, the forest has only the leader's cuts, and the model takes nothing from the follower. */
export function exportLeader(bins: Bins[], forest: Forest, isAlone = false): Uint8Array {
  const { base, cuts, trees } = forest;
  const own = ownPart(
    bins,
    cuts.filter(({ party }) => party === 'leader'),
  );
  const { rules } = own;
  const graph = new TreeGraph('trees/');
  const received = bitsSpec(cuts.length - rules.length);
  const parts = [
    ...(isAlone ? [] : [graph.op('Transpose', [BITS])]),
    ...(rules.length > 0 ? [graph.compare(rules)] : []),
  ];
  const bits = graph.op(
    'Concat',
    parts.map((part) => graph.cast(part, 'int32')),
    { axis: 0 },
  );
  const next = { follower: 0, leader: isAlone ? 0 : (received.shape[1] as number) };
  const rowOfCut = cuts.map(({ party }) => next[party]++);

  // The trees of an earlier run may have another depth. A shallower tree takes its last cut again, to no effect.
  const depth = trees.reduce((deepest, tree) => Math.max(deepest, tree.cuts.length), 1);
  const bitsAt = (level: number): string =>
    graph.op('Gather', [bits, trees.map((tree) => rowOfCut[tree.cuts[Math.min(level, tree.cuts.length - 1)]])]);
  let leafNumbers = bitsAt(0);
  for (let level = 1; level < depth; level++)
    leafNumbers = graph.op('Add', [graph.op('Add', [leafNumbers, leafNumbers]), bitsAt(level)]);
  const leaves = graph.typed(
    'float64',
    [trees.length, 2 ** depth],
    trees.flatMap((tree) =>
      Array.from({ length: 2 ** depth }, (_, leaf) => tree.leaves[leaf >> (depth - tree.cuts.length)]),
    ),
  );
  // Summed as doubles, a row's logits do not depend on the order in which a runtime adds, and so not on the batch.
  const values = graph.op('GatherElements', [leaves, leafNumbers], { axis: 1 });
  const byRound = graph.op('Reshape', [values, [trees.length / base.length, base.length, -1]]);
  const sums = graph.op('ReduceSum', [byRound, [0]], { keepdims: 0 });
  const logits = graph.cast(graph.op('Add', [sums, graph.typed('float64', [base.length, 1], base)]), 'float32');
  const output: TensorSpec = { name: 'logits', dtype: 'float32', shape: [null, base.length] };
  return graph.encode([...dataInputs(bins.length), ...(isAlone ? [] : [valueInfoOf(received)])], output, logits, {
    ...own,
    forest,
  });
}
