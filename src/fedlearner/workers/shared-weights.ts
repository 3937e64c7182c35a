// One model for workers that do not wait for each other. Rank 0 keeps it in a `ParameterServer`. After each step a
// worker sends the gradients of its `Replica` there, and gets back the weights as they are by then.
import type { SharedGradients, Team } from '../../cluster/team.js';
import { concatenated, floatTensor } from '../../core/tensor.js';
import type { Tensor, Tensors } from '../../core/tensor.js';
import type { TrainableModel } from '../../onnx/trainable-model.js';

/** Gradients or weights. Of each embedding table they hold only some rows. */
type Slices = SharedGradients;

const floats = (data: Float32Array): Tensor => floatTensor([data.length], data);
const integers = (data: Int32Array): Tensor => ({ dtype: 'int32', shape: [data.length], data });

/** A copy, in five tensors however many tables there are. */
function pack({ dense, statistics, sparse }: Slices): Tensors {
  const [rows, values] = [sparse.map((table) => table.rows), sparse.map((table) => table.values)];
  return {
    dense: floats(dense.slice()),
    statistics: floats(statistics.slice()),
    shapes: integers(Int32Array.from(sparse.flatMap((table) => [table.rows.length, table.width]))),
    rows: integers(concatenated(Int32Array, rows)),
    values: floats(concatenated(Float32Array, values)),
  };
}

function unpack(tensors: Tensors): Slices {
  const [shapes, rows] = [tensors.shapes.data, tensors.rows.data] as Int32Array[];
  const [dense, statistics, values] = [
    tensors.dense.data,
    tensors.statistics.data,
    tensors.values.data,
  ] as Float32Array[];
  let [rowsEnd, valuesEnd] = [0, 0];
  const sparse = Array.from({ length: shapes.length / 2 }, (_, table) => {
    const [count, width] = shapes.subarray(2 * table);
    return {
      rows: rows.subarray(rowsEnd, (rowsEnd += count)),
      values: values.subarray(valuesEnd, (valuesEnd += count * width)),
      width,
    };
  });
  return { dense, statistics, sparse };
}

export class ParameterServer {
  /** For each rank, the rows of each table that have changed since it last heard. */
  private readonly staleRows = new Map<number, Set<number>[]>();

  constructor(private readonly model: TrainableModel) {}

  /** All the weights, for a worker that begins. */
  join(rank: number): Tensors {
    this.staleRows.set(rank, []);
    return this.model.weights();
  }

  leave(rank: number): void {
    this.staleRows.delete(rank);
  }

  /** Takes one step of the optimizer. Resolves to what the worker's replica lacks. */
  async apply(rank: number, packed: Tensors): Promise<Tensors> {
    const { dense, statistics, sparse } = unpack(packed);
    await this.model.stepWithoutRows((gradients) => {
      gradients.dense.set(dense);
      gradients.statistics.set(statistics);
      gradients.sparse.splice(0, Infinity, ...sparse);
    });
    for (const tables of this.staleRows.values()) {
      sparse.forEach(({ rows }, table) => rows.forEach((row) => (tables[table] ??= new Set()).add(row)));
    }
    const state = this.model.state();
    const arrayOf = (name: string): Float32Array => state[name].data as Float32Array;
    const changed = sparse.map(({ width }, table) => {
      const [rows, weights] = [Int32Array.from(this.staleRows.get(rank)?.[table] ?? []), arrayOf(`table${table}`)];
      const values = new Float32Array(rows.length * width);
      rows.forEach((row, at) => values.set(weights.subarray(row * width, (row + 1) * width), at * width));
      return { rows, values, width };
    });
    this.staleRows.set(rank, []);
    return pack({ dense: arrayOf('dense'), statistics: arrayOf('statistics'), sparse: changed });
  }
}

/** A worker's copy of the model. As the `Team` of the network's step, it keeps that step's gradients. */
export class Replica implements Team {
  readonly index = 0;
  gradients?: Tensors;

  constructor(
    private readonly model: TrainableModel,
    readonly size: number,
  ) {}

  combine(gradients: SharedGradients, _share: number, loss: number): Promise<number> {
    this.gradients = pack(gradients);
    return Promise.resolve(loss);
  }

  gather(values: Float32Array): Promise<Float32Array[]> {
    return Promise.resolve([values]);
  }

  /** This also undoes the replica's own update, since the rows that it touched are among those that come back. */
  adopt(packed: Tensors): void {
    const { dense, statistics, sparse } = unpack(packed);
    const state = this.model.state();
    sparse.forEach(({ rows, values, width }, table) => {
      const weights = state[`table${table}`].data as Float32Array;
      rows.forEach((row, at) => weights.set(values.subarray(at * width, (at + 1) * width), row * width));
    });
    this.model.setWeights({ ...state, dense: floats(dense), statistics: floats(statistics) });
  }
}
