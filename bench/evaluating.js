// What reasons add to `predict`, and `screen` beside the trees' set-up. Arguments: rows to predict, the leader's columns.
import { join } from 'node:path';
import { ROLES, linkFlags, startCommand, trainPair } from './support/commands.js';
import { madeUpRows, writeTables } from './support/datasets.js';
import { scratchDirectory } from './support/processes.js';
import { interleave, isQuick } from './support/rounds.js';
import { printFigure, printHeading, under } from './support/table.js';

const SCHEDULE = { rounds: 1, warmUpRounds: 0 };
const ratios = (times, name, other) => times[name].map((seconds, round) => seconds / times[other][round]);

/** From starting both processes until both have ended. */
async function secondsOf(command, flagsOf) {
  const link = await linkFlags();
  const startMs = performance.now();
  await Promise.all(ROLES.map((role) => startCommand([command, ...link[role], ...flagsOf(role)]).ended));
  return (performance.now() - startMs) / 1000;
}

async function reasons(rowCount, leaderColumns) {
  const [training, files] = [10_000, rowCount].map((count) => writeTables(madeUpRows(count, leaderColumns, 20)));
  const out = join(scratchDirectory(), 'scores.csv');
  printHeading(`predict, on ${rowCount} rows of ${leaderColumns} + 20 columns, matching included.`);
  for (const flags of [
    ['--method', 'trees', '--trees', 200],
    ['--method', 'network'],
  ]) {
    const trained = await trainPair(training, flags);
    const times = await interleave(['plain', 'reasons'], SCHEDULE, (kind) =>
      secondsOf('predict', (role) => [
        ...['--from', trained[role].dir, '--data', files[role].data],
        ...(role === 'leader' ? ['--out', out, ...(kind === 'reasons' ? ['--reasons', 3] : [])] : []),
      ]),
    );
    printFigure(`${flags[1]}, no reasons`, 's', times.plain);
    printFigure(`${flags[1]}, three reasons against none`, 'x', ratios(times, 'reasons', 'plain'), under(3));
  }
}

async function screening(rowCount) {
  const files = writeTables(madeUpRows(rowCount, 10, 300));
  printHeading(`${rowCount} rows of 10 + 300 columns.`);
  const times = await interleave(['screen', 'setUp'], SCHEDULE, async (kind) => {
    if (kind === 'screen') return secondsOf('screen', (role) => ['--data', files[role].data]);
    const { leader } = await trainPair(files, ['--method', 'trees', '--trees', 1, '--depth', 1, '--valid-fraction', 0]);
    const [, amount, unit] = /encrypted sums in ([\d.]+) (m?s)/.exec(JSON.stringify(leader.log));
    return unit === 's' ? Number(amount) : amount / 1000;
  });
  printFigure('screen, reading and matching included', 's', times.screen);
  printFigure("the same against the trees' set-up alone", 'x', ratios(times, 'screen', 'setUp'), under(2));
}

/** With 0 rows to predict, only `screen` is measured. */
export async function run(rowCount = isQuick ? 50_000 : 1_000_000, leaderColumns) {
  if (rowCount > 0) await reasons(rowCount, leaderColumns ?? 10);
  if (leaderColumns === undefined) await screening(isQuick ? 5000 : 100_000);
}
