import { createHash } from 'node:crypto';
import { compareText, fold, hashText, mixBits } from '../read/cells.js';
import { spanOf, wideIntegerAt } from './columns.js';
import { labelKey } from './labels.js';
import type { Column, Table } from './table.js';

/** A running 64-bit hash of each row, in two halves. It notices changes; it does not withstand a forger. */
class RowHashes {
  readonly halves: Uint32Array;
  private readonly double = new Float64Array(1);
  private readonly words = new Uint32Array(this.double.buffer);

  constructor(rowCount: number) {
    this.halves = new Uint32Array(2 * rowCount);
  }

  addText(i: number, text: string): void {
    this.add(i, hashText(text, 1), hashText(text, 2));
  }

  addNumber(i: number, value: number): void {
    this.double[0] = Number.isNaN(value) ? Infinity : value; // NaN has many bit patterns.
    this.add(i, this.words[0], this.words[1]);
  }

  addCell(i: number, column: Column, index: number): void {
    if ('codes' in column) return this.addText(i, column.keys[column.codes[index]]);
    const wide = wideIntegerAt(column, index);
    return wide === undefined ? this.addNumber(i, column.values[index]) : this.addText(i, String(wide));
  }

  private add(i: number, low: number, high: number): void {
    const { halves } = this;
    const first = mixBits(halves[2 * i] + low + 1);
    const second = mixBits((halves[2 * i + 1] ^ high) + first);
    halves[2 * i] = first ^ (second >>> 1);
    halves[2 * i + 1] = second;
  }
}

/** A hash of the ids, labels and values, whatever the file's form. Without `rows`, their order does not count. */
export function digestRows(table: Table, rows?: Int32Array): string {
  const chosen = rows ?? new Int32Array(table.rowCount).map((_, row) => row);
  const hashes = new RowHashes(chosen.length);
  const { ids, labels, isValid } = table;
  const labelKeys = labels?.texts.map((text, code) => labelKey(text, labels.numbers[code]));
  chosen.forEach((row, i) => {
    hashes.addText(i, ids?.at(row) ?? '');
    hashes.addText(i, labelKeys?.[labels?.codes[row] ?? -1] ?? '');
    hashes.addNumber(i, isValid?.[row] ?? 0);
    if (table.isTest) hashes.addNumber(i, table.isTest[row]);
    if (table.weights) hashes.addNumber(i, table.weights[row]);
  });

  const digest = createHash('sha256');
  const columns = table.schema.columns.map(({ name, width }, i) => ({ name: fold(name), width, i }));
  for (const { name, width, i: position } of columns.sort((a, b) => compareText(a.name, b.name))) {
    digest.update(JSON.stringify([name, width]));
    const column = table.columns[position];
    for (let i = 0; i < chosen.length; i++) {
      const [start, end] = spanOf(column, width, chosen[i]);
      if (column.starts) hashes.addNumber(i, end - start);
      for (let at = start; at < end; at++) hashes.addCell(i, column, at);
    }
  }
  if (!rows) new BigUint64Array(hashes.halves.buffer).sort();
  return digest.update(hashes.halves).digest('hex');
}
