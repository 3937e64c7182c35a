// An ONNX file does not say which initializers are parameters, so this judges by marks, names and uses.
import { invalidArgument } from '../../core/errors.js';
import { elementCount } from '../../core/tensor.js';
import { flagOf, quoted, wildcardPattern } from '../../core/text.js';
import { callOf, kindMarksOf, missingParameters, parameterArguments } from './graph-signature.js';
import type { Model, Node, OnnxTensor } from '../format/messages.js';
import { operatorOf, type Use } from '../format/nodes.js';
import { floatsOf } from '../format/tensors.js';

export interface ParameterPatterns {
  /** Initializers never to train, by name; `*` matches any text and `?` one character. */
  freeze?: readonly string[];
  /** The only initializers to train, even if they look like constants. `freeze` still applies. */
  trainOnly?: readonly string[];
}

/**
 * `folded` is a constant that the exporter computed, perhaps from a parameter. `placeholder` is the ones or zeros that it
 * writes in place of the weights of a layer that has none, such as a GroupNorm with `affine=False`.
 */
export type InitializerKind = 'parameter' | 'buffer' | 'constant' | 'folded' | 'placeholder';

const SAMPLE_VALUES = 4096;

/** The names that PyTorch's dynamo exporter gives to values that were no attribute of the module. */
const GENERATED_NAME = new RegExp(
  '^(val_\\d+|\\w+_cast|\\w+_default|const|tmp|lifted_tensor|scalar_tensor|_to_copy|clone|eye|arange|linspace|' +
    '(new_)?(full|ones|zeros)(_like)?|repeat|cat|stack|permute|squeeze|select|neg|exp|log|sin|cos|rsqrt|' +
    'tri[lu]|where|masked_fill|unsqueeze|expand|view|slice|add|sub|mul|div|sqrt|pow)(_\\d+)?$',
);

export function isGeneratedName(name: string): boolean {
  return GENERATED_NAME.test(name);
}

export function matches(patterns: readonly string[] | undefined, name: string): boolean {
  return (patterns ?? []).some((pattern) => wildcardPattern(pattern).test(name));
}

export function checkPatterns({ freeze = [], trainOnly = [] }: ParameterPatterns, names: string[]): void {
  for (const [option, patterns] of Object.entries({ freeze, trainOnly })) {
    const idle = patterns.find((pattern) => !names.some((name) => matches([pattern], name)));
    if (idle === undefined) continue;
    throw invalidArgument(
      `${flagOf(option)} ${quoted(idle)} matches none of the model's weights. fedbridge inspect lists them.`,
    );
  }
}

/** Whether a tensor stands where a layer's weight or bias would. */
function isLayerWeight({ dims }: OnnxTensor, { node, slot }: Use, makers: ReadonlyMap<string, Node>): boolean {
  const operator = operatorOf(node);
  if (['MatMul', 'Einsum'].includes(operator)) return dims.length > 1;
  if (['Gemm', 'Conv', 'ConvTranspose', 'PRelu'].includes(operator)) return slot > 0;
  if (['LSTM', 'GRU', 'RNN'].includes(operator)) return slot >= 1 && slot <= 3;
  if (operator !== 'Add' && operator !== 'Mul') return false;
  const maker = makers.get(node.inputs[1 - slot]);
  const isBias = operator === 'Add' && dims.length === 1 && maker?.opType === 'MatMul';
  const isPerChannel = dims.length > 1 && dims[0] === elementCount(dims); // As GroupNorm's are.
  return dims[0] > 1 && (isBias || isPerChannel);
}

function isSetting({ node, slot }: Use): boolean {
  return slot > 0 && ['Pow', 'Clip', 'Pad'].includes(operatorOf(node));
}

/** Returns a function that classifies a float32 initializer of the model, given its uses. */
export function initializerClassifier({
  graph,
  producer,
}: Model): (tensor: OnnxTensor, uses: Use[]) => InitializerKind {
  const makers = new Map(graph.nodes.map((node) => [node.outputs[0], node]));
  const marks = kindMarksOf(graph);
  const missing = missingParameters(graph);
  const hasMarks = [...marks.values()].includes('PARAMETER');
  return (tensor, uses) => {
    const { name = '', dims } = tensor;
    const mark = marks.get(name);
    if (mark) return mark === 'PARAMETER' ? 'parameter' : 'buffer';
    if (/running_(mean|var)$/.test(name)) return 'buffer';
    const sample = floatsOf(tensor, SAMPLE_VALUES);
    if (sample.some((value) => Math.abs(value) > 1e8)) return 'constant'; // An attention mask.
    if (producer !== 'pytorch') return dims.length === 0 || uses.every(isSetting) ? 'constant' : 'parameter';
    if (!GENERATED_NAME.test(name) && !(hasMarks && !name.includes('.'))) return 'parameter';
    if (uses.some((use) => isLayerWeight(tensor, use, makers))) {
      const isNorm = uses.every(({ node }) => /(group|instance)_norm\.default/.test(callOf(node)));
      const isFromNoParameter = (isNorm || missing?.length === 0) && parameterArguments(uses).length === 0;
      const isNeutral = [0, 1].some((neutral) => sample.every((value) => value === neutral));
      return isFromNoParameter && isNeutral ? 'placeholder' : 'parameter';
    }
    return new Set(sample).size > 2 ? 'folded' : 'constant';
  };
}
