import { expect } from 'vitest';
import { Random } from '../../src/core/random.js';
import { keyAt } from '../../src/data/table/columns.js';
import { encodeRows, PreprocessFitter } from '../../src/data/features/preprocess.js';
import { readTable } from '../../src/data/table/read-table.js';
import { scratchFile } from '../support/scratch.js';

export const read = (content, options = {}) => readTable(scratchFile(content), options);

export async function warningsDuring(reading) {
  const warnings = [];
  await reading({ warn: (message) => warnings.push(message) });
  return warnings;
}

export const warningsOf = (content, options) => warningsDuring((logger) => read(content, { ...options, logger }));

export const csv = (rows, separator = ',') => rows.map((row) => `${row.join(separator)}\n`).join('');

export const range = (length) => [...Array(length).keys()];

/** A file with ids and the one column `x`. */
export const oneColumn = (cells, name = 'x') => csv([['id', name], ...cells.map((cell, i) => [`r${i}`, cell])], ';');

export function valuesOf(table, name = 'x') {
  const column = table.columns[table.schema.columns.findIndex((schema) => schema.name === name)];
  return column.codes ? range(column.codes.length).map((i) => keyAt(column, i)) : [...column.values];
}

export const allRows = (table) => Int32Array.from(range(table.rowCount));

export function fit(table, options = {}, rows = allRows(table)) {
  const fitter = new PreprocessFitter(table.schema, { mode: 'auto', ...options });
  fitter.add(table, rows);
  return fitter.finish();
}

export const encodeAll = (preprocess, table) => encodeRows(preprocess, table, allRows(table)).gather(allRows(table));

/** The digest of the features, with the rows in the order of their ids. */
export function featureDigest(table) {
  const rows = allRows(table).sort((a, b) => (table.ids.at(a) < table.ids.at(b) ? -1 : 1));
  return Buffer.from(encodeRows(fit(table, {}, rows), table, rows).digest()).toString('hex');
}

export const refusal = (message, code = 'INVALID_DATA') =>
  expect.objectContaining({ code, message: expect.stringMatching(message) });

/** Damaged input may be read or refused, but must not end in any other error. */
export async function expectReadOrRefused(reading) {
  const outcome = await reading.then(
    () => 'read',
    (error) => (error.code === 'INVALID_DATA' && !error.message.startsWith('Cannot read') ? 'refused' : error.stack),
  );
  expect(['read', 'refused']).toContain(outcome);
}

export function normals(count, seed = 1) {
  const random = new Random(seed);
  return range(count).map(() => Math.sqrt(-2 * Math.log(1 - random.next())) * Math.cos(2 * Math.PI * random.next()));
}
