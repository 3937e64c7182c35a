// What exporters do to a model that cannot be undone, and the traces that it leaves in the file.
import { quoted } from '../../core/text.js';
import { isMergeNode, isUniform } from './export-repairs.js';
import { isRandom } from '../autodiff/gradient-flow.js';
import type { Model, OnnxTensor } from '../format/messages.js';
import { describeNode, namesOf, usesByValue } from '../format/nodes.js';
import { floatsOf } from '../format/tensors.js';
import { sameShape } from '../format/shapes.js';

const DYNAMO_ADVICE = 'Export it with optimize=False';
const TORCHSCRIPT_ADVICE = 'Export it with do_constant_folding=False and keep_initializers_as_inputs=True';
export const DYNAMIC_BATCH_ADVICE =
  'export it with dynamic_shapes (dynamo) or dynamic_axes (TorchScript) for axis 0, from an example of several rows';

function isTransposeOf(copy: OnnxTensor, original: OnnxTensor): boolean {
  const [rows, columns] = original.dims;
  if (copy === original || rows * columns < 4 || !sameShape(copy.dims, [columns, rows]) || isUniform(copy))
    return false;
  const values = floatsOf(original);
  return floatsOf(copy).every((value, at) => value === values[(at % rows) * columns + Math.floor(at / rows)]);
}

/** Nothing for an empty list; otherwise the sentence about its first few names. */
function warnOf(names: string[], sentence: (list: string) => string): string[] {
  const list = names.slice(0, 4).join(', ') + (names.length > 4 ? ` and ${names.length - 4} more` : '');
  return names.length > 0 ? [sentence(list)] : [];
}

/** Each warning is a clause, followed by the sentence that says what to do. */
export function exportWarnings(model: Model, trained: OnnxTensor[], folded: string[]): string[] {
  const { graph } = model;
  const uses = usesByValue(graph.nodes);
  const isDynamo = graph.nodes.some(({ name }) => name?.startsWith('node_'));
  const layers = isDynamo ? graph.nodes.filter(({ opType }) => opType === 'Gemm' || opType === 'Conv') : [];
  // The optimizer names the nodes that it rewrites after their operator, and a folded layer takes over BatchNorm's output.
  const biasless = layers.filter((node) => !node.inputs[2] && /^node_(Gemm|Conv)_\d+$/.test(node.name ?? ''));
  const absorbing = layers.filter((node) => /^getitem(_\d+)?$/.test(node.outputs[0]));
  const shared = trained.filter(
    (tensor) => isDynamo && (uses.get(tensor.name ?? '')?.length ?? 0) > 1 && isUniform(tensor),
  );
  const fusedConvs = namesOf(trained).filter((name) => /^onnx::Conv_\d+$/.test(name));
  const merged = namesOf(trained).filter((name) => uses.get(name)?.some(({ node }) => isMergeNode(model, node)));
  const untied = trained.filter(
    (copy) =>
      /^(onnx::MatMul|val)_\d+$/.test(copy.name ?? '') && trained.some((original) => isTransposeOf(copy, original)),
  );
  return [
    ...warnOf(
      merged.map(quoted),
      (list) =>
        `several layers share ${list}: the exporter merges equal weights, and they would stay tied. ${TORCHSCRIPT_ADVICE}`,
    ),
    ...warnOf(
      namesOf(untied).map(quoted),
      (list) =>
        `the exporter copied a tied weight into ${list}, and the two would be trained apart. ${isDynamo ? DYNAMO_ADVICE : TORCHSCRIPT_ADVICE}`,
    ),
    ...warnOf(
      namesOf(shared).map(quoted),
      (list) =>
        `several layers share ${list}: the exporter merges fresh weights that are equal, and they would stay tied. ${DYNAMO_ADVICE}, unless you tied them yourself`,
    ),
    ...warnOf(
      biasless.map(describeNode),
      (list) => `there is no bias in ${list}: the exporter deletes biases that are zero. ${DYNAMO_ADVICE}`,
    ),
    ...warnOf(
      absorbing.map(describeNode),
      (list) =>
        `a BatchNorm was folded into ${list}, and will not be trained as one. ${DYNAMO_ADVICE}, after model.train() to keep Dropout too`,
    ),
    ...warnOf(
      fusedConvs.map(quoted),
      (list) => `a BatchNorm seems to have been folded into ${list}. ${TORCHSCRIPT_ADVICE}`,
    ),
    ...warnOf(
      folded.map(quoted),
      (list) => `the exporter computed ${list}, perhaps from parameters; such values are not trained. ${DYNAMO_ADVICE}`,
    ),
    ...warnOf(
      graph.nodes.filter(isRandom).map(describeNode),
      (list) =>
        `the random numbers of ${list} do not follow from the seed, and are drawn in validation too. Use nn.Dropout instead`,
    ),
  ];
}
