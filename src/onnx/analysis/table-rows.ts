// Follows the columns of an integer input through the graph, to learn how many categories each may have.
import { elementCount, type TensorSpec } from '../../core/tensor.js';
import type { Graph, Node } from '../format/messages.js';
import { evaluateConstants, listAttribute, numberAttribute, operatorOf, storedTensorsOf } from '../format/nodes.js';
import { isFloat } from '../format/tensors.js';
import { fromStart, range, slicePositions } from '../format/shapes.js';

/** One column of the input, as it appears in a later value. */
interface Column {
  index: number;
  /** What has been added to it: models give each column its own part of a shared table this way. */
  offset: number;
  /** The divisor, once it has passed through Mod. */
  modulus?: number;
  /** Whether nothing but `offset` has changed it. */
  isExact: boolean;
}

const MAX_COLUMNS = 65_536;
const KEEP_VALUES = new Set(['Identity', 'Cast', 'Reshape', 'Flatten', 'Squeeze', 'Unsqueeze']);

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
    return [
      columns.map(({ index }, at) => ({ index, offset: 0, isExact: false, modulus: second[at % second.length] })),
    ];
  }
  return node.outputs.map(() =>
    KEEP_VALUES.has(operator) ? columns : columns.map((column) => ({ ...column, isExact: false })),
  );
}

/** For each table that an input looks up, its number of rows and the columns that reach it. */
function findLookups(graph: Graph, name: string, width: number): { tableRows: number; columns: Column[] }[] {
  const stored = storedTensorsOf(graph);
  const constants = evaluateConstants(graph);
  const columnsIn = new Map([[name, range(width).map((index): Column => ({ index, offset: 0, isExact: true }))]]);
  const lookups = new Map<string, Column[]>();
  for (const node of graph.nodes) {
    if (operatorOf(node) === 'Identity') {
      const alias = stored.get(node.inputs[0]);
      if (alias) stored.set(node.outputs[0], alias);
    }
    const columns = node.inputs.flatMap((input) => columnsIn.get(input) ?? []).slice(0, MAX_COLUMNS);
    if (columns.length === 0) continue;
    const [table] = node.inputs;
    if (operatorOf(node) === 'Gather' && stored.has(table) && numberAttribute(node, 'axis', 0) === 0) {
      lookups.set(table, [...(lookups.get(table) ?? []), ...columns]);
    } else {
      follow(node, columns, constants).forEach((kept, at) => columnsIn.set(node.outputs[at], kept));
    }
  }
  return [...lookups].map(([table, columns]) => ({ tableRows: stored.get(table)?.dims[0] ?? 0, columns }));
}

/** The indices that a column may hold: from `low` up to, but without, `high`. */
export interface IndexRange {
  low: number;
  high: number;
  /** False where the model may well take others, because it changes them first or does not look them up. */
  isExact: boolean;
}

/** A column's part of a table ends where the next column's begins. */
function rangeOf({ index, offset, modulus, isExact }: Column, tableColumns: Column[], tableRows: number): IndexRange {
  const others = tableColumns.filter((other) => other.index !== index).map((other) => other.offset);
  const end = others.reduce((least, start) => (start > offset ? Math.min(least, start) : least), tableRows);
  return { low: others.some((start) => start < offset) ? 0 : -offset, high: modulus ?? end - offset, isExact };
}

/** For each column of an input, the indices that all its tables take; undefined if the input looks up none. */
export function findIndexRanges(graph: Graph, { name, dtype, shape }: TensorSpec): IndexRange[] | undefined {
  const width = elementCount(shape.slice(1).map((size) => size ?? 0));
  if (isFloat(dtype) || width === 0 || width > MAX_COLUMNS) return undefined;
  const ranges = new Map<number, IndexRange>();
  for (const { tableRows, columns } of findLookups(graph, name, width)) {
    const tableColumns = [...new Map(columns.map((column) => [column.offset, column])).values()];
    for (const column of columns) {
      const own = rangeOf(column, tableColumns, tableRows);
      const { low, high, isExact } = ranges.get(column.index) ?? own;
      ranges.set(column.index, {
        low: Math.max(low, own.low),
        high: Math.min(high, own.high),
        isExact: isExact && own.isExact,
      });
    }
  }
  if (ranges.size === 0) return undefined;
  const high = [...ranges.values()].reduce((least, known) => Math.min(least, known.high), Infinity);
  return range(width).map((index) => ranges.get(index) ?? { low: 0, high, isExact: false });
}
