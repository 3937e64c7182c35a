// Which values gradients pass through, and whether they can. Needs no shapes, so it is known at load.
import type { Node } from '../format/messages.js';
import { describeNode, operatorOf, readsOf, valuesReachedFrom } from '../format/nodes.js';
import { gradientInputsOf, gradientOutputsOf, hasRule } from './rules/table.js';
import { flagOf } from '../../core/text.js';

const ADVICE = new Map([
  [
    'Loop',
    'Only the Loop of nn.EmbeddingBag can be trained, from opset 18. Write other loops so that the exporter unrolls them',
  ],
  ['If', 'TorchScript exports squeeze(dim) as an If when it does not know the size: use reshape, or dynamo=True'],
  ['Cast', 'Keep every value that needs a gradient in float32'],
]);

/** The values that the outputs' gradients would reach. */
export function valuesReachedBackward(nodes: readonly Node[], outputs: Iterable<string>): Set<string> {
  const reached = new Set(outputs);
  for (const node of nodes.toReversed()) {
    if (!gradientOutputsOf(node).some((name) => reached.has(name))) continue;
    for (const name of gradientInputsOf(node)) reached.add(name);
  }
  return reached;
}

/** The values on a differentiable path from a source to an output. */
export function valuesWithGradient(nodes: readonly Node[], sources: string[], outputs: string[]): Set<string> {
  const reachedBackward = valuesReachedBackward(nodes, outputs);
  const reached = new Set(sources);
  for (const node of nodes) {
    if (!gradientInputsOf(node).some((name) => reached.has(name))) continue;
    for (const name of gradientOutputsOf(node)) reached.add(name);
  }
  return new Set([...reached].filter((name) => name && reachedBackward.has(name)));
}

export function isRandom(node: Node): boolean {
  return /^(Random|Bernoulli$|Multinomial$)/.test(operatorOf(node));
}

/** The values that depend on what the sources hold, and not just on their shapes. */
export function varyingValues(nodes: readonly Node[], sources: string[]): Set<string> {
  const draws = nodes.filter(isRandom).flatMap((node) => node.outputs);
  const propagatingInputs = (node: Node): string[] => {
    if (['Shape', 'Size'].includes(operatorOf(node))) return [];
    return operatorOf(node) === 'CastLike' ? node.inputs.slice(0, 1) : readsOf(node);
  };
  return valuesReachedFrom(nodes, [...sources, ...draws], propagatingInputs);
}

/** The inputs whose values decide the shape of a node's result. */
function shapingInputsOf(node: Node): string[] {
  const operator = operatorOf(node);
  if (['NonZero', 'Unique', 'Range', 'ConstantOfShape'].includes(operator)) return node.inputs;
  if (operator === 'Pad') return node.inputs.filter((_, slot) => slot % 2 === 1);
  const takesSizes = /^(Reshape|Expand|Tile|Slice|Split|Squeeze|Unsqueeze|TopK|Compress|Resize|Reduce.*)$/.test(
    operator,
  );
  return takesSizes ? node.inputs.slice(1) : [];
}

function listNodes(nodes: Node[]): string {
  const firstOfEach = nodes.filter((node, at) => nodes.findIndex((other) => other.opType === node.opType) === at);
  return firstOfEach.slice(0, 10).map(describeNode).join(', ');
}

/** Why the gradients cannot be derived, with what to do about it; undefined if they can. */
export function gradientFault(
  nodes: readonly Node[],
  withGradient: ReadonlySet<string>,
  varying: ReadonlySet<string>,
): string | undefined {
  const onGradientPath = nodes.filter((node) => node.outputs.some((name) => withGradient.has(name)));
  const unsupported = onGradientPath.filter((node) => !hasRule(node, withGradient));
  if (unsupported.length > 0) {
    const advice =
      ADVICE.get(operatorOf(unsupported[0])) ??
      `Build that part from the operators listed in docs/models.md, or ${flagOf('freeze')} the weights that come before it`;
    return `there is no gradient rule for ${listNodes(unsupported)}. ${advice}`;
  }
  // A scatter has the shape of its first input, however many updates there are.
  const propagatingInputs = (node: Node): string[] =>
    operatorOf(node).startsWith('Scatter') ? [node.inputs[0]] : readsOf(node);
  for (const node of nodes.filter((node) => shapingInputsOf(node).some((name) => varying.has(name)))) {
    const dataDependent = valuesReachedFrom(nodes, node.outputs, propagatingInputs);
    if (!onGradientPath.some((later) => later === node || later.inputs.some((name) => dataDependent.has(name))))
      continue;
    return `the shape that ${describeNode(node)} gives depends on the data. Mask with torch.where instead of selecting`;
  }
  return undefined;
}
