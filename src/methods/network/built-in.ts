// The network that a party trains when it brings no model of its own.
import { invalidArgument } from '../../core/errors.js';
import { Random } from '../../core/random.js';
import { elementCount, formatShape, type TensorSpec } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { maskNameOf } from '../../data/features/lists.js';
import { toModelFile, type ModelFile } from '../../onnx/analysis/model-file.js';
import { GraphBuilder } from '../../onnx/format/graph-builder.js';
import type { OnnxTensor } from '../../onnx/format/messages.js';
import { makeNode } from '../../onnx/format/nodes.js';
import { makeTensor, makeValueInfo } from '../../onnx/format/tensors.js';

const HIDDEN_WIDTHS = [64];
/** A wider cut leaks more of the labels, and a narrower one compresses worse. */
export const CUT_WIDTH = 16;
const EMBEDDING_WIDTH = 8;
/** Small, so that a category which training never saw says next to nothing. */
const EMBEDDING_BOUND = 0.05;

const NORMALIZATION_MOMENTUM = 0.5;

export interface NetworkRequest {
  /** This party's data: float32 [null, width], or int64 [null, columns] with `tableRows`. */
  inputs: readonly TensorSpec[];
  /** The follower's activations, of any rank. */
  received: readonly TensorSpec[];
  hidden?: readonly number[];
  /** A normalized output has mean 0 and variance 1 over each batch, however the weights drift. */
  output: { name: string; width: number; isNormalized?: boolean };
  seed: Uint8Array;
}

interface Features {
  name: string;
  width: number;
}

function widthOf({ name, dtype, shape, tableRows }: TensorSpec): number {
  const sizes = shape.slice(1).map((size) => size ?? 0);
  const isEmbedded = dtype === 'int64' && shape.length === 2 && tableRows?.length === shape[1];
  if ((dtype === 'float32' || isEmbedded) && shape.length > 0 && !sizes.includes(0)) return elementCount(sizes);
  const given = `${quoted(name)}, which is ${dtype} ${formatShape(shape)}`;
  throw invalidArgument(`The built-in network cannot take ${given}. Give a model that does, with --model.`);
}

class NetworkBuilder extends GraphBuilder {
  readonly weights: OnnxTensor[] = [];

  constructor(private readonly seed: Uint8Array) {
    super('network/');
  }

  flatten(input: TensorSpec): Features {
    const width = widthOf(input);
    if (input.dtype === 'int64') return this.embed(input.name, input.tableRows ?? []);
    return { name: input.shape.length === 2 ? input.name : this.op('Flatten', [input.name]), width };
  }

  /** The mean of the embeddings of a padded list, which is 0 for an empty one. */
  pool({ name, tableRows = [] }: TensorSpec): Features {
    const table = this.uniform(`${name}.embedding`, [tableRows[0], EMBEDDING_WIDTH], EMBEDDING_BOUND);
    const mask = this.op('Unsqueeze', [maskNameOf(name), [2]]);
    const sumOf = (values: string): string => this.op('ReduceSum', [values, [1]], { keepdims: 0 });
    const sum = sumOf(this.op('Mul', [this.op('Gather', [table, name]), mask]));
    return { name: this.op('Div', [sum, this.op('Max', [sumOf(mask), 1])]), width: EMBEDDING_WIDTH };
  }

  /** Starts as PyTorch's Linear does. Returns the inputs of its Gemm. */
  linear(layer: string, from: Features, width: number): string[] {
    const bound = 1 / Math.sqrt(from.width);
    return [
      from.name,
      this.uniform(`${layer}.weight`, [width, from.width], bound),
      this.uniform(`${layer}.bias`, [width], bound),
    ];
  }

  /** Returns the inputs of a BatchNormalization. */
  normalization(input: string, width: number): string[] {
    const filled = (name: string, value: number): string => {
      this.weights.push(makeTensor(`normalization.${name}`, [width], new Float32Array(width).fill(value)));
      return `normalization.${name}`;
    };
    return [input, filled('scale', 1), filled('bias', 0), filled('mean', 0), filled('variance', 1)];
  }

  /** All columns share one table, each with its own rows, so that a step has one lookup however many there are. */
  private embed(name: string, tableRows: readonly number[]): Features {
    let total = 0;
    const offsets = tableRows.map((rows) => (total += rows) - rows);
    const table = this.uniform(`${name}.embedding`, [total, EMBEDDING_WIDTH], EMBEDDING_BOUND);
    const vectors = this.op('Gather', [table, this.op('Add', [name, offsets])]);
    return { name: this.op('Flatten', [vectors]), width: tableRows.length * EMBEDDING_WIDTH };
  }

  private uniform(name: string, shape: number[], bound: number): string {
    const random = new Random(this.seed, name);
    const data = new Float32Array(elementCount(shape));
    for (let i = 0; i < data.length; i++) data[i] = (2 * random.next() - 1) * bound;
    this.weights.push(makeTensor(name, shape, data));
    return name;
  }
}

/** Hidden layers over everything that the party has. The same request gives the same bytes. */
export function buildNetwork({ inputs, received, hidden = HIDDEN_WIDTHS, output, seed }: NetworkRequest): ModelFile {
  const specs = [...inputs, ...received];
  const names = [...specs, output].map(({ name }) => name);
  if (specs.length === 0)
    throw invalidArgument('The built-in network has nothing to learn from. Add a feature column.');
  const repeated = names.find((name, at) => names.indexOf(name) !== at);
  if (repeated !== undefined) {
    throw invalidArgument(
      `The built-in network already has a tensor ${quoted(repeated)}. Rename the follower's output.`,
    );
  }
  const b = new NetworkBuilder(seed);
  const masks = new Set(
    inputs.map(({ name }) => maskNameOf(name)).filter((name) => inputs.some((mask) => mask.name === name)),
  );
  const parts = specs
    .filter(({ name }) => !masks.has(name))
    .map((spec) => (masks.has(maskNameOf(spec.name)) ? b.pool(spec) : b.flatten(spec)));
  const features = {
    name:
      parts.length === 1
        ? parts[0].name
        : b.op(
            'Concat',
            parts.map(({ name }) => name),
            { axis: 1 },
          ),
    width: parts.reduce((sum, { width }) => sum + width, 0),
  };
  const top = hidden.reduce((from: Features, width, at) => {
    const layer = b.linear(at === 0 ? 'hidden' : `hidden${at + 1}`, from, width);
    return { name: b.op('Relu', [b.op('Gemm', layer, { transB: 1 })]), width };
  }, features);
  const linear = b.linear('output', top, output.width);
  const last = output.isNormalized
    ? makeNode(
        'BatchNormalization',
        b.normalization(b.op('Gemm', linear, { transB: 1 }), output.width),
        [output.name],
        {
          momentum: { float: NORMALIZATION_MOMENTUM },
        },
      )
    : makeNode('Gemm', linear, [output.name], { transB: 1 });
  const graph = {
    name: 'fedbridge',
    nodes: [...b.nodes, last],
    initializers: [...b.weights, ...b.constants],
    inputs: specs.map(({ name, dtype, shape }) =>
      makeValueInfo(name, dtype, ['batch', ...shape.slice(1).map((size) => size ?? `${name}_length`)]),
    ),
    outputs: [makeValueInfo(output.name, 'float32', ['batch', output.width])],
  };
  return toModelFile('built for the data', {
    irVersion: 8,
    producer: 'fedbridge',
    opsets: [{ domain: '', version: 17 }],
    graph,
  });
}
