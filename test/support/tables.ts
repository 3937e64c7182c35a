import { hash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { Random } from '../../src/core/random.js';
import { scratch } from './scratch.js';

const REGIONS = ['northland', 'eastmarch', 'southfold', 'westreach'];
const PLANS = ['basic-plan', 'family-plan', 'premium-plan'];
const COLUMNS = { leader: ['id', 'label', 'tenure', 'region'], follower: ['id', 'spending', 'subscription'] };

/** Each follows mostly from the follower's columns, so the leader cannot learn it alone. */
const LABELS = {
  bce: (signal) => (signal > 0 ? 'stayed' : 'churned'),
  ce: (signal) => (signal < -0.7 ? 'bronze' : signal < 0.7 ? 'silver' : 'golden'),
  mse: (signal) => (500 + 100 * signal).toFixed(2),
};

/** Made-up customers with both parties' columns. Every name and value is long enough to look for in raw bytes. */
export function customers({ count = 100, task = 'bce', seed = 0 } = {}) {
  const random = new Random('customers', seed);
  return Array.from({ length: count }, (_, index) => {
    const [tenure, spending, plan] = [random.next(), random.next(), random.below(PLANS.length)];
    return {
      id: `customer-${seed}-${String(index).padStart(4, '0')}`,
      label: LABELS[task](4 * (spending - 0.5) + 0.8 * (plan - 1) + 0.5 * (tenure - 0.5)),
      tenure: (100 * tenure).toFixed(5),
      region: REGIONS[random.below(REGIONS.length)],
      spending: (1000 * spending).toFixed(5),
      subscription: PLANS[plan],
    };
  });
}

export function writeCsv(file, rows, columns) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  const lines = [columns, ...rows.map((row) => columns.map((name) => row[name]))];
  fs.writeFileSync(file, lines.map((cells) => `${cells.join(',')}\n`).join(''));
  return file;
}

/** Reads a file that has no quoted cells. */
export function parseCsv(text) {
  const [names, ...rows] = text
    .trimEnd()
    .split('\n')
    .map((line) => line.split(','));
  return rows.map((cells) => Object.fromEntries(names.map((name, at) => [name, cells[at]])));
}

/**
 * Splits the rows by column, and gives each party's `data` and `out`, which serve as flags or as options. `leader` and
 * `follower` may hold other `rows` or `columns` for that party. With `blockRows`, each gets a directory of blocks.
 */
export function writeTables(rows = customers(), { dir = scratch(), blockRows, ...own } = {}) {
  const write = (role) => {
    const party = { rows, columns: COLUMNS[role], ...own[role] };
    const data = path.join(dir, blockRows ? `${role}-blocks` : `${role}.csv`);
    if (!blockRows) writeCsv(data, party.rows, party.columns);
    for (let from = 0; blockRows && from < party.rows.length; from += blockRows) {
      writeCsv(
        path.join(data, `part-${from / blockRows}.csv`),
        party.rows.slice(from, from + blockRows),
        party.columns,
      );
    }
    return { data, out: path.join(dir, role) };
  };
  return { leader: write('leader'), follower: write('follower') };
}

/** Joins sets of flags or options, each of which may have a `leader` and a `follower` of its own. */
export function merged(...sets) {
  const own = (role) => Object.assign({}, ...sets.map((set) => set?.[role]));
  return { ...Object.assign({}, ...sets), leader: own('leader'), follower: own('follower') };
}

/** What two runs must share to count as the same. */
export function resultOf({ leader, follower }) {
  const read = ({ out }, name) => hash('sha256', fs.readFileSync(path.join(out, name)));
  return {
    leader: read(leader, 'model.onnx'),
    follower: read(follower, 'model.onnx'),
    metrics: read(leader, 'metrics.jsonl'),
  };
}

/** Every plain file under a directory. */
export const filesIn = (dir) =>
  fs
    .readdirSync(dir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => path.join(entry.parentPath, entry.name));
