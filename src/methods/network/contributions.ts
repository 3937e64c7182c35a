// A column's contribution to a network's output is how far that falls when the column alone takes its typical value.
// A list of varying length is compared with an empty one, and the follower's tensors count as one column. This needs only
// the model's outputs, so it suits any network.
import { FedbridgeError } from '../../core/errors.js';
import { arrayOf, bytesOf, type NumericArray, type Tensor, type Tensors } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { widthOf } from '../../data/features/encoding.js';
import { type InferenceModel, logitsOf } from '../../onnx/inference-model.js';
import type { TrainedHalf } from '../../run/store/trained-half.js';
import type { Cause, Contributions, ExplainedRows, Explainer, Explaining } from '../explainer.js';

/** For each input that a cause fills, its positions in a row. In an input of lists, a position is a whole list. */
type Entries = Map<string, number[]>;

/** The entries of one input that are replaced in every row. */
interface Change {
  name: string;
  positions: number[];
  valueAt: (position: number) => number;
}

class NetworkExplainer implements Explainer {
  readonly causes: Cause[];
  private readonly entries: Entries[];
  /** What fills up each input of lists. */
  private readonly paddings = new Map<string, number>();

  constructor(
    { preprocess, cut }: TrainedHalf,
    private readonly typical: Record<string, number[] | undefined>,
    private readonly model: InferenceModel,
  ) {
    const own = new Map<string, Entries>();
    for (const { name, encodings, lists } of preprocess.inputs) {
      if (lists) this.paddings.set(name, lists.padding);
      let position = 0;
      for (const encoding of encodings) {
        const entries = own.get(encoding.column) ?? new Map<string, number[]>();
        const positions = entries.get(name) ?? [];
        for (let left = widthOf([encoding]); left > 0; left--) positions.push(position++);
        own.set(encoding.column, entries.set(name, positions));
      }
    }
    const whole = (shape: readonly (number | null)[]): number[] => [
      ...Array(shape.reduce((count: number, size) => count * (size ?? 1), 1)).keys(),
    ];
    this.causes = [...own.keys()].map((name) => ({ party: 'leader', name }));
    this.entries = [...own.values()];
    if (cut.length === 0) return;
    this.causes.push({ party: 'follower', name: 'follower' });
    this.entries.push(new Map(cut.map(({ name, shape }) => [name, whole(shape)])));
  }

  async explain({ inputs, logits, factors }: ExplainedRows): Promise<Contributions> {
    const explained = combined(logits, factors);
    const base = explained.slice();
    const copies = Object.fromEntries(Object.entries(inputs).map(([name, tensor]) => [name, copyOf(tensor)]));
    const byCause = [];
    for (const [cause, entries] of this.entries.entries()) {
      const changes = [...entries].map(([name, positions]) => this.changeOf(name, positions, inputs[name]));
      for (const { name, positions, valueAt } of changes) fill(copies[name], positions, valueAt);
      const values = combined(await logitsOf(this.model, copies), factors);
      if (values.some((value, row) => !Number.isFinite(value) && Number.isFinite(explained[row]))) {
        const fault = `its output is NaN or infinite when ${quoted(this.causes[cause].name)} is typical, or an empty list`;
        throw new FedbridgeError('INVALID_MODEL', `The model cannot give reasons, since ${fault}.`);
      }
      for (const { name, positions } of changes) restore(copies[name], positions, inputs[name]);
      for (let row = 0; row < values.length; row++) base[row] -= values[row] = explained[row] - values[row];
      byCause.push(values);
    }
    return { base, byCause };
  }

  private changeOf(name: string, positions: number[], { shape }: Tensors[string]): Change {
    const padding = this.paddings.get(name);
    if (padding === undefined) return { name, positions, valueAt: (position) => this.typical[name]?.[position] ?? 0 };
    // Each batch pads its lists to a length of its own.
    const length = shape[shape.length - 1];
    const all = positions.flatMap((list) => Array.from({ length }, (_, at) => list * length + at));
    return { name, positions: all, valueAt: () => padding };
  }
}

function combined(logits: Float32Array, factors: Float64Array[]): Float64Array {
  const sums = new Float64Array(factors[0].length);
  factors.forEach((ofLogit, logit) => {
    for (let row = 0; row < sums.length; row++) sums[row] += ofLogit[row] * logits[row * factors.length + logit];
  });
  return sums;
}

function copyOf(tensor: Tensors[string]): Tensor<NumericArray> {
  const data = arrayOf(tensor.dtype as 'float32', new Uint8Array(bytesOf(tensor.data as NumericArray)));
  return { ...tensor, data };
}

function fill({ data, shape }: Tensor<NumericArray>, positions: number[], valueAt: Change['valueAt']): void {
  const width = data.length / shape[0];
  for (const position of positions) {
    const value = data instanceof BigInt64Array ? BigInt(valueAt(position)) : valueAt(position);
    for (let at = position; at < data.length; at += width) data[at] = value;
  }
}

function restore({ data, shape }: Tensor<NumericArray>, positions: number[], from: Tensors[string]): void {
  const [width, values] = [data.length / shape[0], from.data as NumericArray];
  for (const position of positions) for (let at = position; at < data.length; at += width) data[at] = values[at];
}

export const explaining: Explaining = {
  sharedNames: () => undefined,
  explainer(half, model, warn) {
    const typical = half.reference?.typicalRow;
    if (!typical)
      warn(
        "This run stored no typical row, so reasons compare with zeros, and may misjudge the follower's part. Train it again, with --fresh.",
      );
    return Promise.resolve(new NetworkExplainer(half, typical ?? {}, model));
  },
};
