import fs from 'node:fs';
import path from 'node:path';
import { readStoredHalf } from '../../../src/methods/trees/model/export.js';
import { customers, writeTables } from '../../support/tables.js';

/** Few bins keep the set-up short. */
export const TREES = { method: 'trees', leader: { align: 'ordered', bins: 8, depth: 3 } };
export const SCORECARD = { method: 'scorecard', leader: { align: 'ordered', bins: 8, lr: 0.5 } };

export const COLUMNS = {
  leader: ['id', 'label', 'tenure', 'region'],
  follower: ['id', 'spending', 'subscription', 'joined'],
};

/** Customers with a date and a weight as well, and with missing values on both sides. */
export function patchyCustomers(options) {
  return customers({ count: 200, ...options }).map((row, i) => ({
    ...row,
    tenure: i % 7 === 0 ? '' : row.tenure,
    region: i % 13 === 0 ? '' : row.region,
    spending: row.spending > 900 ? '' : row.spending,
    joined: new Date(Date.UTC(2020, 0, 1 + row.spending * (i % 3))).toISOString().slice(0, 10),
    weight: [1, 0.5, 4, 0, 2][i % 5],
  }));
}

export function treeTables(rows = patchyCustomers(), { leader = COLUMNS.leader, ...rest } = {}) {
  return writeTables(rows, { leader: { columns: leader }, follower: { columns: COLUMNS.follower }, ...rest });
}

export const fileOf = ({ out }, name) => fs.readFileSync(path.join(out, name));
export const halfOf = (party) => readStoredHalf(fileOf(party, 'model.onnx'), 'model.onnx');
