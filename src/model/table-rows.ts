// Follows the columns of an integer input through the graph, to learn how many categories each may have.
import { elementCount, type TensorSpec } from '../core/tensor.js';
import { evaluateConstants } from './onnx/constants.js';
import type { Graph, Node } from './onnx/messages.js';
import { listAttribute, numberAttribute, operatorOf, storedTensorsOf } from './onnx/nodes.js';
import { isFloat } from './onnx/tensors.js';
import { fromStart, range, slicePositions } from './shapes.js';

/** One column of the input, as it stands in some later value. */
interface Column {
  index: number;
  /** What has been added to it: models give each column its own part of a shared table this way. */
  offset: number;
  /** The divisor, once it has passed through Mod. */
  modulus?: number;
}

type Constants = ReadonlyMap<string, number[]>;

function splitColumns(node: Node, columns: Column[], constants: Constants): Column[][] {
  const evenSize = Math.ceil(columns.length / node.outputs.length);
  const sizes = constants.get(node.inputs[1]) ?? listAttribute(node, 'split') ?? node.outputs.map(() => evenSize);
  const rest = [...columns];
  return sizes.map((size) => rest.splice(0, size));
}

/** The columns in each output of a node whose input holds `columns`. An unknown operator is taken to keep them. */
function follow(node: Node, columns: Column[], constants: Constants): Column[][] {
  const [first, second, ends, axes, steps] = node.inputs.map((name) => constants.get(name));
  const pick = (positions: number[]): Column[] =>
    positions.flatMap((at) => columns[fromStart(at, columns.length)] ?? []);
  const isAcrossColumns = (axis: number): boolean => axis === 1 || axis === -1;
  const operator = operatorOf(node);
  const axis = numberAttribute(node, 'axis', 0);
  const added = first ?? second;
  if (operator === 'Shape' || operator === 'Size' || operator === 'Equal') return [];
  if (operator === 'Gather' && second && isAcrossColumns(axis)) return [pick(second)];
  if (operator === 'Split' && isAcrossColumns(axis)) return splitColumns(node, columns, constants);
  if (operator === 'Slice' && second && ends) {
    const at = (axes ?? range(second.length)).findIndex(isAcrossColumns);
    if (at >= 0) return [pick(slicePositions(columns.length, second[at], ends[at], steps?.[at] || 1))];
  }
  if (operator === 'Add' && added) {
    return [columns.map((column, at) => ({ ...column, offset: column.offset + added[at % added.length] }))];
  }
  if (operator === 'Mod' && second) {
    return [columns.map((column, at) => ({ index: column.index, offset: 0, modulus: second[at % second.length] }))];
  }
  return node.outputs.map(() => columns);
}

/** A column's part of a table ends where the next one's begins. */
function rowsFor({ offset, modulus }: Column, sharers: Column[], tableRows: number): number {
  const end = sharers.reduce(
    (least, other) => (other.offset > offset ? Math.min(least, other.offset) : least),
    tableRows,
  );
  return modulus ?? Math.min(tableRows, end - offset);
}

/** For each column of an input, the rows of the smallest table that it looks up; undefined if it looks up none. */
export function findTableRows(graph: Graph, { name, dtype, shape }: TensorSpec): number[] | undefined {
  const width = elementCount(shape.slice(1).map((size) => size ?? 0));
  if (isFloat(dtype) || width === 0 || width > 2 ** 20) return undefined;
  const stored = storedTensorsOf(graph);
  const constants = evaluateConstants(graph);
  const columnsIn = new Map([[name, range(width).map((index): Column => ({ index, offset: 0 }))]]);
  const lookups = new Map<string, Column[]>();
  for (const node of graph.nodes) {
    if (operatorOf(node) === 'Identity') {
      const alias = stored.get(node.inputs[0]);
      if (alias) stored.set(node.outputs[0], alias);
    }
    const columns = node.inputs.flatMap((input) => columnsIn.get(input) ?? []).slice(0, 2 ** 20);
    if (columns.length === 0) continue;
    const [table] = node.inputs;
    if (operatorOf(node) === 'Gather' && stored.has(table) && numberAttribute(node, 'axis', 0) === 0) {
      lookups.set(table, [...(lookups.get(table) ?? []), ...columns]);
    } else {
      follow(node, columns, constants).forEach((kept, at) => columnsIn.set(node.outputs[at], kept));
    }
  }
  if (lookups.size === 0) return undefined;
  const rows = new Array<number>(width).fill(Infinity);
  for (const [table, columns] of lookups) {
    const tableRows = stored.get(table)?.dims[0] ?? 0;
    const sharers = [...new Map(columns.map((column) => [column.offset, column])).values()];
    for (const column of columns)
      rows[column.index] = Math.min(rows[column.index], rowsFor(column, sharers, tableRows));
  }
  const fewest = rows.reduce((a, b) => Math.min(a, b));
  return rows.map((count) => (count === Infinity ? fewest : count));
}
