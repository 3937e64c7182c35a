import type { Node } from '../../format/messages.js';
import { numberAttribute, operatorOf, readsOf, textAttribute } from '../../format/nodes.js';
import { dtypeOf, isFloat } from '../../format/tensors.js';
import type { Trace } from '../../format/trace.js';
import type { Rule } from './backward-builder.js';
import { ELEMENTWISE_RULES } from './elementwise.js';
import { MOVEMENT_RULES } from './movement.js';
import { NORMALIZATION_RULES } from './normalization.js';
import { PRODUCT_RULES } from './products.js';
import { isPlainRecurrence, RECURRENT_RULES } from './recurrent.js';
import { REDUCTION_RULES } from './reductions.js';
import { WINDOW_RULES } from './windows.js';

export const RULES: ReadonlyMap<string, Rule> = new Map(
  [
    ELEMENTWISE_RULES,
    PRODUCT_RULES,
    MOVEMENT_RULES,
    REDUCTION_RULES,
    NORMALIZATION_RULES,
    WINDOW_RULES,
    RECURRENT_RULES,
  ].flatMap((rules) => Object.entries(rules)),
);

/** Operators whose result does not change with a small change of their inputs. */
const WITHOUT_GRADIENT = new Set([
  ...['Shape', 'Size', 'ConstantOfShape', 'EyeLike', 'RandomNormalLike', 'RandomUniformLike', 'Bernoulli'],
  ...['Equal', 'Greater', 'GreaterOrEqual', 'Less', 'LessOrEqual', 'IsNaN', 'IsInf', 'Not', 'And', 'Or', 'Xor'],
  ...['ArgMax', 'ArgMin', 'Hardmax', 'NonZero', 'Sign', 'Floor', 'Ceil', 'Round'],
]);

/** For operators that also take indices, axes or statistics: the inputs that a gradient reaches. */
const GRADIENT_SLOTS = new Map([
  ...['CastLike', 'Dropout', 'Reshape', 'Squeeze', 'Unsqueeze', 'Expand', 'Tile', 'Split', 'Slice', 'Trilu']
    .concat('Gather', 'GatherND', 'GatherElements', 'TopK', 'CumSum', 'Resize')
    .map((operator): [string, number[]] => [operator, [0]]),
  ...Object.keys(RECURRENT_RULES).map((operator): [string, number[]] => [operator, [0, 1, 2, 3, 5, 6, 7]]),
  ['Where', [1, 2]],
  ['Pad', [0, 2]],
  ['ScatterND', [0, 2]],
  ['ScatterElements', [0, 2]],
]);

/** The values through which a gradient flows back from a node. */
export function gradientInputsOf(node: Node): string[] {
  const operator = operatorOf(node);
  if (WITHOUT_GRADIENT.has(operator)) return [];
  if (operator === 'Cast' && !isFloat(dtypeOf(numberAttribute(node, 'to', 0)))) return [];
  const slots = GRADIENT_SLOTS.get(operator);
  return slots ? slots.flatMap((slot) => node.inputs[slot] || []) : readsOf(node);
}

/** The outputs that a gradient may enter by; the rest are indices or masks. */
export function gradientOutputsOf(node: Node): string[] {
  return ['TopK', 'MaxPool', 'Dropout'].includes(operatorOf(node)) ? node.outputs.slice(0, 1) : node.outputs;
}

/** False also for the rare forms of an operator that its rule does not cover. `withGradient` names the values with one. */
export function hasRule(node: Node, withGradient: ReadonlySet<string>): boolean {
  const operator = operatorOf(node);
  if (Object.hasOwn(RECURRENT_RULES, operator)) return isPlainRecurrence(node);
  if (operator !== 'Split' && node.outputs.slice(1).some((name) => withGradient.has(name))) return false;
  if (operator === 'Cast') return dtypeOf(numberAttribute(node, 'to', 0)) === 'float32';
  if (operator === 'Einsum') return !/([a-zA-Z])[^,>]*\1/.test(textAttribute(node, 'equation', ''));
  if (operator.startsWith('Scatter') && textAttribute(node, 'reduction', 'none') === 'mul') return false;
  if (operator === 'Resize') {
    const isCropping = textAttribute(node, 'coordinate_transformation_mode', '').startsWith('tf_');
    return !isCropping && textAttribute(node, 'keep_aspect_ratio_policy', 'stretch') === 'stretch';
  }
  return RULES.has(operator);
}

/** Whether a node can make infinity or NaN, or an infinite gradient, from ordinary values; or tests for them. */
export function isSingular(node: Node, trace: Trace): boolean {
  const operator = operatorOf(node);
  const [first, second] = node.inputs;
  if (operator === 'Div') return !trace.isFixed(second);
  if (operator === 'Pow') return !(trace.isFixed(second) && trace.values.get(second)?.numbers?.every(isWholePower));
  return /^(Sqrt|Log|Exp|Reciprocal|ReduceLogSumExp|IsNaN|IsInf)$/.test(operator) && !trace.isFixed(first);
}

function isWholePower(exponent: number): boolean {
  return Number.isInteger(exponent) && exponent >= 0;
}
