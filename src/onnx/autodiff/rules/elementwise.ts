import { numberAttribute, textAttribute } from '../../format/nodes.js';
import type { BackwardBuilder, Rule, RuleInput } from './backward-builder.js';

/** A function of one input, given by its derivative. */
function withDerivative(slope: (b: BackwardBuilder, input: RuleInput) => string): Rule {
  return (b, input) => [b.mul(input.dy, slope(b, input))];
}

/** For a derivative that may be infinite: an element whose output has no gradient still gets none. */
function singular(rule: Rule): Rule {
  return (b, input) => rule(b, input).map((gradient) => gradient && b.zeroWith(input.dy, gradient));
}

/** For an activation with a flat part, which stops even an infinite gradient. */
function withFlatPart(derivative: (b: BackwardBuilder, input: RuleInput) => string): Rule {
  return (b, input) => {
    const slope = derivative(b, input);
    return [b.zeroWith(slope, b.mul(input.dy, slope))];
  };
}

/** For an operator that broadcasts: `rule` gives each gradient in the output's shape. */
function broadcasting(rule: Rule): Rule {
  return (b, input) =>
    rule(b, input).map((gradient, slot) => {
      const name = input.node.inputs[slot];
      return gradient && name ? b.unbroadcast(gradient, b.shape(input.y), b.shape(name)) : undefined;
    });
}

function whereAbove(b: BackwardBuilder, x: string, above: string | number, otherwise: string | number): string {
  return b.op('Where', [b.op('Greater', [x, 0]), above, otherwise]);
}

function between(b: BackwardBuilder, x: string, low: number, high: number): string {
  return b.mul(b.mask('Greater', x, low), b.mask('Less', x, high));
}

function gaussian(b: BackwardBuilder, x: string, rate: number, height: number): string {
  return b.mul(b.op('Exp', [b.mul(x, x, -rate)]), height);
}

function geluDerivative(b: BackwardBuilder, { node, x }: RuleInput): string {
  if (textAttribute(node, 'approximate', 'none') === 'none') {
    const cumulative = b.mul(b.add(b.op('Erf', [b.mul(x, Math.SQRT1_2)]), 1), 0.5);
    return b.add(cumulative, b.mul(x, gaussian(b, x, 0.5, 1 / Math.sqrt(2 * Math.PI))));
  }
  const [scale, cubic] = [Math.sqrt(2 / Math.PI), 0.044715];
  const tanh = b.op('Tanh', [b.mul(x, b.add(b.mul(x, x, cubic), 1), scale)]);
  const innerSlope = b.mul(b.add(b.mul(x, x, 3 * cubic), 1), scale);
  return b.mul(b.add(b.add(tanh, 1), b.mul(x, b.sub(1, b.mul(tanh, tanh)), innerSlope)), 0.5);
}

/** Inputs that tie share the gradient evenly, as in PyTorch. */
const extremum = broadcasting((b, { node, y, dy }) => {
  const winners = node.inputs.map((name) => b.mask('Equal', name, y));
  const share = b.div(dy, b.op('Sum', winners));
  return winners.map((winner) => b.zeroWith(winner, b.mul(share, winner)));
});

const divide: Rule = (b, { node, y, dy }) => {
  const dx = b.div(dy, node.inputs[1]);
  return [dx, b.mul(dx, y, -1)];
};

const power: Rule = (b, { node, x, y, dy }) => {
  const exponent = b.toFloat(node.inputs[1]);
  // Lowering an exponent of 0 would give 0 times infinity at x = 0.
  const lowered = b.sub(exponent, b.op('Abs', [b.op('Sign', [exponent])]));
  // A root's slope at 0 is taken as 0, as for Sqrt.
  const isRootOfZero = b.mul(b.mask('Equal', x, 0), b.mask('Less', lowered, 0));
  const dx = b.zeroWith(b.sub(1, isRootOfZero), b.mul(dy, exponent, b.op('Pow', [x, lowered])));
  return [dx, b.mul(dy, y, b.op('Log', [whereAbove(b, x, x, 1)]))];
};

export const ELEMENTWISE_RULES: Record<string, Rule> = {
  Identity: (_, { dy }) => [dy],
  Cast: (_, { dy }) => [dy],
  CastLike: (_, { dy }) => [dy],
  // Only in inference mode: in training mode it has been replaced by a product with its mask.
  Dropout: (_, { dy }) => [dy],
  Neg: (b, { dy }) => [b.op('Neg', [dy])],
  Log: singular((b, { x, dy }) => [b.div(dy, x)]),
  Abs: withFlatPart((b, { x }) => b.op('Sign', [x])),
  Exp: singular(withDerivative((_, { y }) => y)),
  // Exporters write std, norm and cdist with Sqrt or Pow, and PyTorch gives those a gradient of 0 at 0.
  Sqrt: singular(withDerivative((b, { y }) => b.zeroWith(y, b.div(0.5, y)))),
  Reciprocal: singular(withDerivative((b, { y }) => b.mul(y, y, -1))),
  Sin: withDerivative((b, { x }) => b.op('Cos', [x])),
  Cos: withDerivative((b, { x }) => b.op('Neg', [b.op('Sin', [x])])),
  Erf: withDerivative((b, { x }) => gaussian(b, x, 1, 2 / Math.sqrt(Math.PI))),
  Tanh: withDerivative((b, { y }) => b.sub(1, b.mul(y, y))),
  Sigmoid: withDerivative((b, { y }) => b.mul(y, b.sub(1, y))),
  Relu: (b, { y, dy }) => [b.keepWhere(dy, 'Greater', y, 0)],
  LeakyRelu: withDerivative((b, { node, x }) => whereAbove(b, x, 1, numberAttribute(node, 'alpha', 0.01))),
  Elu: withDerivative((b, { node, x, y }) => whereAbove(b, x, 1, b.add(y, numberAttribute(node, 'alpha', 1)))),
  Celu: withDerivative((b, { node, x, y }) =>
    whereAbove(b, x, 1, b.add(b.div(y, numberAttribute(node, 'alpha', 1)), 1)),
  ),
  Selu: withDerivative((b, { node, x, y }) => {
    const gamma = numberAttribute(node, 'gamma', 1.050701);
    return whereAbove(b, x, gamma, b.add(y, gamma * numberAttribute(node, 'alpha', 1.6732632)));
  }),
  Softplus: withDerivative((b, { x }) => b.op('Sigmoid', [x])),
  Softsign: withDerivative((b, { x }) => b.op('Pow', [b.add(b.op('Abs', [x]), 1), -2])),
  HardSigmoid: withFlatPart((b, { node, y }) => b.mul(between(b, y, 0, 1), numberAttribute(node, 'alpha', 0.2))),
  HardSwish: withFlatPart((b, { x }) =>
    b.add(b.mul(between(b, x, -3, 3), b.add(b.div(x, 3), 0.5)), b.mask('GreaterOrEqual', x, 3)),
  ),
  Mish: withDerivative((b, { x }) => {
    const tanh = b.op('Tanh', [b.op('Softplus', [x])]);
    return b.add(tanh, b.mul(x, b.op('Sigmoid', [x]), b.sub(1, b.mul(tanh, tanh))));
  }),
  Gelu: withDerivative(geluDerivative),

  Add: broadcasting((_, { dy }) => [dy, dy]),
  Sub: broadcasting((b, { dy }) => [dy, b.op('Neg', [dy])]),
  Mul: broadcasting(singular((b, { node, x, dy }) => [b.mul(dy, node.inputs[1]), b.mul(dy, x)])),
  Div: broadcasting(singular(divide)),
  Pow: broadcasting(singular(power)),
  Sum: broadcasting((_, { node, dy }) => node.inputs.map(() => dy)),
  Mean: broadcasting((b, { node, dy }) => node.inputs.map(() => b.div(dy, node.inputs.length))),
  Max: extremum,
  Min: extremum,
  Where: broadcasting((b, { x, dy }) => [undefined, b.op('Where', [x, dy, 0]), b.op('Where', [x, 0, dy])]),
  PRelu: broadcasting((b, { node, x, dy }) => [
    b.mul(dy, whereAbove(b, x, 1, node.inputs[1])),
    b.keepWhere(b.mul(dy, x), 'Less', x, 0),
  ]),
  Clip: broadcasting((b, { x, y, dy }) => ['Equal', 'Less', 'Greater'].map((side) => b.keepWhere(dy, side, x, y))),
};
