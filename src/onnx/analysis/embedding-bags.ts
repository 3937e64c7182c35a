// Both of PyTorch's exporters write nn.EmbeddingBag as a Loop over the bags. This recognises those loops, and replaces
// each with a scatter of all rows into their bags, which has a gradient and leaves the table's lookup a plain Gather.
import type { GraphBuilder } from '../format/graph-builder.js';
import type { Graph, Node } from '../format/messages.js';
import { evaluateConstants, makeNode, numberAttribute, operatorOf, subgraphsOf } from '../format/nodes.js';
import { DATA_TYPES } from '../format/tensors.js';

/** ScatterElements can add from opset 16, and keep the largest value from opset 18. */
const OLDEST_OPSETS = { ReduceSum: 16, ReduceMean: 16, ReduceMax: 18 };

type Reduction = keyof typeof OLDEST_OPSETS;

interface Bags {
  /** [count, width]: the rows that were looked up, already weighted. */
  rows: string;
  /** Where each bag starts among the rows, and then where the last one ends. */
  boundaries: string;
  reduction: Reduction;
  /** Whether each row is padding, which belongs to no bag. */
  isPadding?: string;
}

const isReduction = (node: Node): boolean => Object.hasOwn(OLDEST_OPSETS, operatorOf(node));

function makersOf(nodes: readonly Node[]): (name: string | undefined, operator: string) => Node | undefined {
  const makers = new Map(nodes.flatMap((node) => node.outputs.map((name) => [name, node] as const)));
  return (name = '', operator) => (makers.get(name)?.opType === operator ? makers.get(name) : undefined);
}

/** The operators of TorchScript's loop body, without its constants. The optional part applies per_sample_weights. */
const TORCHSCRIPT_BODY = /^Gather Gather Unsqueeze Unsqueeze Slice Gather (Slice Unsqueeze Mul )?Reduce(Sum|Mean|Max)$/;

function torchScriptBags(b: GraphBuilder, loop: Node, outer: Graph): Bags | undefined {
  const body = subgraphsOf(loop).at(0);
  const nodes = body?.nodes.filter(({ opType }) => !/^(Constant|Cast|Identity)$/.test(opType ?? '')) ?? [];
  if (loop.inputs.length !== 2 || !TORCHSCRIPT_BODY.test(nodes.map(operatorOf).join(' '))) return undefined;
  const [starts, ends, , , indices, lookup, weights] = nodes;
  const reduce = nodes[nodes.length - 1];
  const boundaries = starts.inputs[0];
  const isOneList = makersOf(outer.nodes)(ends.inputs[0], 'Slice')?.inputs[0] === boundaries;
  if (!isOneList || lookup.inputs[1] !== indices.outputs[0] || numberAttribute(reduce, 'keepdims', 1)) return undefined;
  const rows = b.op('Gather', [lookup.inputs[0], indices.inputs[0]]);
  const weighted = weights === reduce ? rows : b.op('Mul', [rows, b.op('Unsqueeze', [weights.inputs[0], [1]])]);
  return { rows: weighted, boundaries, reduction: reduce.opType as Reduction };
}

/** A node's subgraphs' nodes at any depth. Of an If that compares two constants, only the branch that is taken. */
function liveNodes(node: Node, outerConstants: ReadonlyMap<string, number[]>, condition?: Node): Node[] {
  const compared = condition?.inputs.map((name) => outerConstants.get(name)?.[0]) ?? [undefined];
  const untaken = compared.includes(undefined) ? '' : compared[0] === compared[1] ? 'else_branch' : 'then_branch';
  return node.attributes.flatMap(({ name, graph }) => {
    if (!graph || name === untaken) return [];
    const constants = new Map([...outerConstants, ...evaluateConstants(graph)]);
    const makerOf = makersOf(graph.nodes);
    return graph.nodes.flatMap((inner) => [
      inner,
      ...liveNodes(inner, constants, inner.opType === 'If' ? makerOf(inner.inputs[0], 'Equal') : undefined),
    ]);
  });
}

/** The dynamo exporter's loop comes from a script, and its values keep the names of that script's variables. */
function dynamoBags(b: GraphBuilder, concat: Node, outer: Graph): Bags | undefined {
  const loop = makersOf(outer.nodes)(concat.inputs[0], 'Loop');
  if (!loop) return undefined;
  const nodes = liveNodes(loop, evaluateConstants(outer));
  const making = (variable: string): Node | undefined =>
    nodes.find(({ opType, outputs }) => opType !== 'If' && new RegExp(`^(${variable})(_\\d+)*$`).test(outputs[0]));
  const [start, rows, index] = ['start|start_pos', 'weight_rows|row_weight', 'index'].map(making);
  const reductions = nodes.filter(isReduction).map(operatorOf);
  if (!start || !rows || !making('row_result') || reductions.length === 0) return undefined;
  // The mean of the last bag is written as a sum and a division.
  const reduction = (reductions.includes('ReduceMean') ? 'ReduceMean' : reductions[0]) as Reduction;
  const bags = { rows: rows.inputs[0], boundaries: start.inputs[0], reduction };
  if (!index) return bags;
  // With a padding index, an inner loop keeps the positions whose index is not equal to it.
  const inequality = nodes.find(({ opType }) => opType === 'Not');
  const padding = makersOf(nodes)(inequality?.inputs[0], 'Equal')?.inputs[1];
  if (padding === undefined) return undefined;
  const inner = [loop, ...nodes].flatMap(subgraphsOf).map((graph) => evaluateConstants(graph).get(padding));
  return { ...bags, isPadding: b.op('Equal', [index.inputs[0], inner.find(Boolean) ?? padding]) };
}

/** Rows before the first bag, after the last, and of padding go to two spare bags, which are cut off at the end. */
function reduceBags(b: GraphBuilder, { rows, boundaries, reduction, isPadding }: Bags): string {
  const sizeOf = (value: string, axis: number): string => b.op('Shape', [value], { start: axis, end: axis + 1 });
  const fill = (value: number, ...sizes: (string | number[])[]): string =>
    b.op('Expand', [value, b.op('Concat', sizes, { axis: 0 })]);
  const toLong = (value: string): string => b.op('Cast', [value], { to: DATA_TYPES.int64 });
  const [rowCount, bagCount] = [sizeOf(rows, 0), b.op('Add', [sizeOf(boundaries, 0), [1]])];
  const noStarts = fill(0, b.op('Add', [rowCount, [1]]));
  const starts = b.op('ScatterElements', [noStarts, boundaries, fill(1, sizeOf(boundaries, 0))], { reduction: 'add' });
  const numbered = b.op('Slice', [b.op('CumSum', [toLong(starts), b.constant([], BigInt64Array.of(0n))]), [0], [-1]]);
  const bagOfRow = b.op('Unsqueeze', [isPadding ? b.op('Where', [isPadding, [0], numbered]) : numbered, [1]]);
  const sizes = b.op('ScatterElements', [fill(0, bagCount, [1]), bagOfRow, fill(1, rowCount, [1])], {
    reduction: 'add',
  });
  const isMax = reduction === 'ReduceMax';
  const targets = b.op('Expand', [bagOfRow, b.op('Shape', [rows])]);
  const empty = fill(isMax ? -Infinity : 0, bagCount, sizeOf(rows, 1));
  let reduced = b.op('ScatterElements', [empty, targets, rows], { reduction: isMax ? 'max' : 'add' });
  if (isMax) reduced = b.op('Where', [b.op('Greater', [sizes, 0]), reduced, 0]);
  if (reduction === 'ReduceMean') reduced = b.op('Mul', [reduced, b.op('Reciprocal', [b.op('Max', [sizes, 1])])]);
  return b.op('Slice', [reduced, [1], [-1]]);
}

/** The graph's nodes, with each EmbeddingBag's result computed without its Loop. The unused loops stay in the list. */
export function lowerEmbeddingBags(b: GraphBuilder, graph: Graph, opset: number): Node[] {
  const nodes = graph.nodes.flatMap((node) => {
    const recognize =
      node.opType === 'Loop' ? torchScriptBags : node.opType === 'ConcatFromSequence' ? dynamoBags : undefined;
    const bags = recognize?.(b, node, graph);
    const result = bags && opset >= OLDEST_OPSETS[bags.reduction] && reduceBags(b, bags);
    const added = b.nodes.splice(0);
    return result ? [...added, makeNode('Identity', [result], node.outputs)] : node;
  });
  if (nodes.length === graph.nodes.length) return nodes;
  // An unoptimized export asks for the table's type and shape, which would count as reading all of it.
  const tables = new Map(graph.initializers.map((tensor) => [tensor.name, tensor]));
  return nodes.map((node) => {
    const table = tables.get(node.inputs.at(-1));
    if (table?.dataType !== DATA_TYPES.float32) return node;
    if (node.opType === 'CastLike') return makeNode('Cast', [node.inputs[0]], node.outputs, { to: table.dataType });
    if (node.opType !== 'Shape') return node;
    const dims = table.dims.slice(numberAttribute(node, 'start', 0), numberAttribute(node, 'end', table.dims.length));
    return makeNode('Identity', [b.constant([dims.length], BigInt64Array.from(dims, BigInt))], node.outputs);
  });
}
