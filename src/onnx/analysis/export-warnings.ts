// What exporters do to a model that cannot be undone, and the traces that it leaves in the file.
import { flagOf, quoted } from '../../core/text.js';
import { isMergeNode, isUniform } from './export-repairs.js';
import { isRandom } from '../autodiff/gradient-flow.js';
import { kindMarksOf, missingParameters, parameterArguments } from './graph-signature.js';
import { isGeneratedName } from './parameters.js';
import type { Graph, Model, OnnxTensor } from '../format/messages.js';
import { describeNode, namesOf, operatorOf, usesByValue, valuesReachedFrom, type Use } from '../format/nodes.js';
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
function warnOf(names: string[], sentence: (list: string) => string, shown = 4): string[] {
  const list = names.slice(0, shown).join(', ') + (names.length > shown ? ` and ${names.length - shown} more` : '');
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

const MAX_NAMED_PARAMETERS = 40;
/** Names that users give to buffers, and that tf2onnx and Keras give to constants. */
const CONSTANT_NAME =
  /(^|[./_])(mean|std|stddev|var|variance|mu|mask|pe|inv_freq|const|constant)(_?\d+)?(:0)?$|^ConstantFolding\/|\/[xy]:0$|^onnx::(Sub|Div)_\d+$/i;
const RESHAPING = /^(Identity|Cast|Reshape|Flatten|Squeeze|Unsqueeze)$/;

/** Trained initializers that were probably fixed in the author's own code. */
function likelyConstants(graph: Graph, trained: OnnxTensor[]): string[] {
  const uses = usesByValue(graph.nodes);
  const marks = kindMarksOf(graph);
  const isEveryParameterPresent = missingParameters(graph)?.length === 0;
  const stored = new Set(namesOf(graph.initializers));
  const inputs = namesOf(graph.inputs).filter((name) => !stored.has(name));
  const rawData = valuesReachedFrom(graph.nodes, inputs, (node) =>
    RESHAPING.test(operatorOf(node)) || /^(Sub|Div)$/.test(operatorOf(node)) ? node.inputs.slice(0, 1) : [],
  );
  const standardizes = ({ node, slot }: Use): boolean =>
    /^(Sub|Div)$/.test(operatorOf(node)) && slot === 1 && rawData.has(node.inputs[0]);
  const isInLayer = ({ node }: Use): boolean => /^(Gemm|MatMul|Conv.*|LSTM|GRU|RNN|Gather)$/.test(operatorOf(node));
  return namesOf(trained).filter((name) => {
    const own = uses.get(name) ?? [];
    if (marks.has(name) || parameterArguments(own).length > 0) return false;
    if (isEveryParameterPresent && isGeneratedName(name)) return true;
    return own.some(standardizes) || (CONSTANT_NAME.test(name) && !own.some(isInLayer));
  });
}

/**
 * Warns of parameters that would not be trained, and of constants that would. `weights` are all initializers that count
 * as parameters, and `trained` those of them that are trained without having been asked for.
 */
export function parameterWarnings(graph: Graph, weights: OnnxTensor[], trained: OnnxTensor[]): string[] {
  const uses = usesByValue(graph.nodes);
  // A parameter that was only transposed or reordered lives on under a generated name, and trains as it should.
  const renamed = namesOf(weights).filter(isGeneratedName);
  const kept = new Set(parameterArguments(renamed.flatMap((name) => uses.get(name) ?? [])));
  const lost = (missingParameters(graph) ?? []).filter(({ argument }) => !kept.has(argument));
  return [
    ...warnOf(
      namesOf(lost).map(quoted),
      (list) =>
        `the exporter folded, merged or dropped ${list}, which the module has as parameters, so training may differ from PyTorch's. ${DYNAMO_ADVICE}`,
      MAX_NAMED_PARAMETERS,
    ),
    ...warnOf(
      likelyConstants(graph, trained).map(quoted),
      (list) => `training would change what look like constants: ${list}. Give ${flagOf('freeze')} to keep them fixed`,
      MAX_NAMED_PARAMETERS,
    ),
  ];
}

/** For a leader's model under a loss that takes logits: a warning if it ends in probabilities. */
export function probabilityWarning({ graph }: Model): string | undefined {
  const passesOn = (operator: string): boolean => RESHAPING.test(operator) || /^(Clip|Slice|Gather)$/.test(operator);
  let value = graph.outputs[0].name;
  for (const node of graph.nodes.toReversed()) {
    if (node.outputs[0] !== value) continue;
    if (/^(Sigmoid|HardSigmoid|Softmax)$/.test(operatorOf(node))) {
      return `the last layer is ${describeNode(node)}, which gives probabilities, and the loss would apply a sigmoid or softmax again. End the leader's model in logits`;
    }
    if (!passesOn(operatorOf(node))) break;
    value = node.inputs[0];
  }
  return undefined;
}
