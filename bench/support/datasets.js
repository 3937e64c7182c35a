// Data for the two parties, written to scratch files with the rows in the same order.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Papa from 'papaparse';
import { Random } from '../../dist/core/random.js';
import { scratchDirectory } from './processes.js';

const BANK = { rows: 4521, leaderColumns: 4, followerColumns: 12 };

export const idOf = (row) => `customer-${100_000 + row}`;

/** Each party's features as a list of rows, and labels that follow from both, with noise. */
export function madeUpRows(rowCount, leaderColumns, followerColumns, classCount = 2) {
  const random = new Random('bench rows');
  const draw = (length) => Array.from({ length }, () => Math.round(2000 * random.next() - 1000) / 1000);
  const width = leaderColumns + followerColumns;
  const directions = Array.from({ length: classCount }, () => draw(width));
  const rows = { leader: [], follower: [], labels: [] };
  for (let row = 0; row < rowCount; row++) {
    const values = draw(width);
    const scores = directions.map((weights) =>
      weights.reduce((sum, weight, at) => sum + weight * values[at], Math.sqrt(width) * random.next()),
    );
    rows.leader.push(values.slice(0, leaderColumns));
    rows.follower.push(values.slice(leaderColumns));
    rows.labels.push(scores.indexOf(Math.max(...scores)));
  }
  return rows;
}

/** Returns `{ data }`, the path of a CSV file, for each role. */
export function writeTables(rows) {
  const dir = scratchDirectory();
  const write = (role, header, startOf) => {
    const names = rows[role][0].map((_, at) => `${role}${at}`);
    const lines = [[...header, ...names], ...rows[role].map((values, row) => [...startOf(row), ...values])];
    const data = join(dir, `${role}.csv`);
    writeFileSync(data, lines.map((cells) => `${cells.join(',')}\n`).join(''));
    return { data };
  };
  return {
    leader: write('leader', ['id', 'label'], (row) => [idOf(row), rows.labels[row]]),
    follower: write('follower', ['id'], (row) => [idOf(row)]),
  };
}

function readBank(path) {
  const [header, ...rows] = Papa.parse(readFileSync(path, 'utf8'), { delimiter: ';', skipEmptyLines: true }).data;
  const labelAt = BANK.leaderColumns + BANK.followerColumns;
  assert.equal(header[labelAt], 'y', `FEDBRIDGE_BENCH_BANK: ${path} is not the bank.csv of UCI Bank Marketing`);
  return {
    leader: rows.map((cells) => cells.slice(0, BANK.leaderColumns)),
    follower: rows.map((cells) => cells.slice(BANK.leaderColumns, labelAt)),
    labels: rows.map((cells) => cells[labelAt]),
  };
}

/**
 * The UCI Bank Marketing data (Moro, Rita and Cortez) if FEDBRIDGE_BENCH_BANK names its bank.csv, and otherwise
 * made-up rows of its size. Prints which. The leader has the label and the first four columns.
 */
export function bankData() {
  const path = process.env.FEDBRIDGE_BENCH_BANK;
  const rows = path ? readBank(path) : madeUpRows(BANK.rows, BANK.leaderColumns, BANK.followerColumns);
  const rowCount = rows.labels.length;
  const source = path
    ? 'the UCI Bank Marketing data'
    : "MADE-UP data. For the bank data, set FEDBRIDGE_BENCH_BANK to the path of UCI Bank Marketing's bank.csv";
  console.log(`\nTraining on ${rowCount} rows of ${source}.`);
  return { files: writeTables(rows), rowCount };
}
