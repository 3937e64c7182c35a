// The real booster in one process, with plain sums in place of encrypted ones, and a record of what each party sees.
import { deriveSeed, Random } from '../../dist/core/random.js';
import { gaussianPairs } from '../../dist/crypto/lwe/samplers.js';
import { Binner, TreeInputFitter } from '../../dist/data/features/binning/tree-inputs.js';
import { readTable } from '../../dist/data/table/read-table.js';
import { allRows } from '../../dist/data/table/source.js';
import { Booster, startingState } from '../../dist/methods/trees/boosting/booster.js';
import { LocalFeatures } from '../../dist/methods/trees/boosting/parties.js';

export const MAX_VALUE = 63;

/** Four fifths of the rows, binned: `layouts` and `columns` for each role, and `labels` with the rarer class as 1. */
export async function binnedRows(files, seed) {
  const data = {};
  for (const role of ['leader', 'follower']) {
    const table = await readTable(files[role].data, { labelColumn: role === 'leader' ? 'label' : undefined });
    const rows = new Random(seed).shuffle(allRows(table)).subarray(0, Math.round(0.8 * table.rowCount));
    const fitter = new TreeInputFitter(table.schema);
    fitter.add(table, rows);
    const binner = new Binner(fitter.finish(), { maxBins: 64, minRows: 3 }, rows.length);
    await binner.add(table, rows);
    const layouts = await binner.finish();
    data[role] = { layouts, columns: await binner.apply(layouts, table, rows) };
    if (!table.labels) continue;
    const codes = Float32Array.from(rows, (row) => table.labels.codes[row]);
    data.labels = codes.reduce((sum, code) => sum + code) > codes.length / 2 ? codes.map((code) => 1 - code) : codes;
  }
  return data;
}

/** With default flags. Resolves to each query with its exact sums, and each cut that the follower was asked for. */
export async function simulate({ leader, follower, labels }, rounds, noise = 0.25) {
  const seen = { queries: [], cuts: [] };
  const [own, other] = [leader, follower].map(
    ({ layouts, columns }) => new LocalFeatures(layouts, columns, labels.length),
  );
  const watched = {
    layouts: other.layouts,
    maxCuts: 15,
    async sums(pairs, nodeOfRow, wanted) {
      return (await other.sums(pairs, nodeOfRow, wanted)).map((sums, at) => {
        const rows = allRows({ rowCount: labels.length }).filter((row) => nodeOfRow[row] === wanted[at]);
        const values = [0, 1].map((part) => Float64Array.from(rows, (row) => pairs[2 * row + part]));
        const key = deriveSeed('simulated noise', seen.queries.push({ rows, values, sums }));
        return gaussianPairs(key, sums.length / 2, noise * MAX_VALUE).map((value, i) => value + sums[i]);
      });
    },
    bits(cuts) {
      seen.cuts.push(...cuts);
      return other.bits(cuts);
    },
  };
  const data = { loss: 'bce', width: 1, labels, weights: labels.map(() => 1) };
  const settings = { depth: 5, learningRate: 0.15, maxValue: MAX_VALUE, seed: deriveSeed('rounding') };
  const booster = await Booster.start(
    data,
    { leader: own, follower: watched },
    settings,
    startingState(data, labels.length),
  );
  for (let round = 0; round < rounds; round++) await booster.round();
  return seen;
}
