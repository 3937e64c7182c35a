// Makes room for new categories in a network that training starts from. Every known category keeps its weights. In the
// built-in network a new one starts out as an unseen one, so the grown model gives the same outputs as the old.
import type { Logger } from '../../core/logger.js';
import { type Encoding, type InputEncoding, type Preprocess, widthOf } from '../../data/features/encoding.js';
import type { NewCategories } from '../../data/features/new-categories.js';
import { type ModelFile, toModelFile } from '../../onnx/analysis/model-file.js';
import type { Graph, OnnxTensor } from '../../onnx/format/messages.js';
import { floatsOf, makeTensor, makeValueInfo } from '../../onnx/format/tensors.js';

const MAX_ONE_HOT = 256;
const MAX_VOCABULARY = 2 ** 20;

export function isBuiltIn({ model }: ModelFile): boolean {
  return model.producer === 'fedbridge' && model.graph.name === 'fedbridge';
}

/** A user's model cannot change its shape, so its only room is in the unused rows at the end of an embedding table. */
export function grownPreprocess(old: Preprocess, model: ModelFile, found: NewCategories, logger: Logger): Preprocess {
  const all = old.inputs.flatMap(({ encodings }) => encodings);
  const endOf = (encoding: Encoding, tableRows: number): number => {
    if (!('offset' in encoding) || encoding.tableRows !== tableRows) return 0;
    return encoding.offset + (encoding.method === 'hash' ? encoding.buckets : encoding.vocabulary.length + 1);
  };
  const grown = (encoding: Encoding): Encoding => {
    if (!('vocabulary' in encoding)) return encoding;
    const { length } = encoding.vocabulary;
    const withNew = (room: number): string[] => [
      ...encoding.vocabulary,
      ...found.take(encoding, Math.max(0, room), logger),
    ];
    if (encoding.method !== 'lookup')
      return {
        ...encoding,
        vocabulary: withNew(isBuiltIn(model) && encoding.method === 'one-hot' ? MAX_ONE_HOT - length : 0),
      };
    if (isBuiltIn(model) && encoding.offset === 0) {
      const vocabulary = withNew(MAX_VOCABULARY - length);
      return { ...encoding, vocabulary, tableRows: Math.max(encoding.tableRows, vocabulary.length + 1) };
    }
    const end = endOf(encoding, encoding.tableRows);
    const isLast = all.every((other) => other === encoding || endOf(other, encoding.tableRows) < end);
    return { ...encoding, vocabulary: withNew(isLast ? encoding.tableRows - end : 0) };
  };
  const inputs = old.inputs.map((input) => {
    const encodings = input.encodings.map(grown);
    const isWider = widthOf(encodings) > widthOf(input.encodings);
    return { ...input, encodings, rowShape: isWider ? [widthOf(encodings)] : input.rowShape };
  });
  return { ...old, inputs };
}

export function grownModel(file: ModelFile, old: Preprocess, grown: Preprocess): ModelFile {
  if (!isBuiltIn(file)) return file;
  const { initializers, inputs } = file.model.graph;
  const graph = { ...file.model.graph, initializers: [...initializers], inputs: [...inputs] };
  old.inputs.forEach((before, at) =>
    (before.dtype === 'float32' ? widenDense : lengthenTable)(graph, before, grown.inputs[at]),
  );
  return toModelFile(file.name, { ...file.model, graph });
}

function replace(graph: Graph, name: string, change: (old: OnnxTensor) => OnnxTensor): void {
  const at = graph.initializers.findIndex((tensor) => tensor.name === name);
  graph.initializers[at] = change(graph.initializers[at]);
}

/** The dense input comes first among the first layer's inputs. The new entries get weights of 0. */
function widenDense(graph: Graph, before: InputEncoding, after: InputEncoding): void {
  const added = widthOf(after.encodings) - widthOf(before.encodings);
  if (added === 0) return;
  const [, weightName] = graph.nodes.find(({ opType }) => opType === 'Gemm')?.inputs ?? [];
  replace(graph, weightName, (tensor) => {
    const [[units, width], values] = [tensor.dims, floatsOf(tensor)];
    const wider = new Float32Array(units * (width + added));
    for (let unit = 0; unit < units; unit++) {
      let [from, to] = [unit * width, unit * (width + added)];
      before.encodings.forEach((encoding, at) => {
        wider.set(values.subarray(from, (from += widthOf([encoding]))), to);
        to += widthOf([after.encodings[at]]);
      });
      wider.set(values.subarray(from, (unit + 1) * width), to);
    }
    return makeTensor(weightName, [units, width + added], wider);
  });
  const at = graph.inputs.findIndex(({ name }) => name === after.name);
  graph.inputs[at] = makeValueInfo(after.name, after.dtype, ['batch', ...after.rowShape]);
}

/** Each column has its own run of rows in one table, starting with the row of its unseen categories. */
function lengthenTable(graph: Graph, before: InputEncoding, after: InputEncoding): void {
  const rowsOf = ({ encodings }: InputEncoding): number[] =>
    encodings.map((one) => ('offset' in one ? one.tableRows : 0));
  const [oldRows, newRows] = [rowsOf(before), rowsOf(after)];
  if (newRows.every((rows, at) => rows === oldRows[at])) return;
  let total = 0;
  const offsets = newRows.map((rows) => (total += rows) - rows);
  // A list has a table to itself, and so no offsets.
  const offsetsName = graph.nodes.find(({ opType, inputs }) => opType === 'Add' && inputs[0] === before.name)
    ?.inputs[1];
  if (offsetsName)
    replace(graph, offsetsName, () => makeTensor(offsetsName, [offsets.length], BigInt64Array.from(offsets, BigInt)));
  const tableName = `${before.name}.embedding`;
  replace(graph, tableName, (tensor) => {
    const [[, width], values] = [tensor.dims, floatsOf(tensor)];
    const longer = new Float32Array(total * width);
    let from = 0;
    oldRows.forEach((rows, column) => {
      const own = values.subarray(from, (from += rows * width));
      longer.set(own, offsets[column] * width);
      for (let row = rows; row < newRows[column]; row++)
        longer.set(own.subarray(0, width), (offsets[column] + row) * width);
    });
    return makeTensor(tableName, [total, width], longer);
  });
}
