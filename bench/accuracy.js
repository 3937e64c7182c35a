// Each method's score on held-out rows, beside LightGBM on the pooled columns. Give it folders of data.
// A folder holds leader.csv.gz, follower.csv.gz, leader-test.csv.gz and follower-test.csv.gz. Each has the column `id`,
// and the leader's have the label `y`: 0 or 1 for an AUC, or an amount for an RMSE. It needs a Python with LightGBM.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROLES, linkFlags, startCommand } from './support/commands.js';
import { scratchDirectory } from './support/processes.js';
import { runPython } from './support/pytorch.js';

const SETTINGS = [['trees'], ['trees', '--max-cuts', 0, '--histogram-noise', 0], ['scorecard'], ['network']];

async function runPair(command, flagsOf) {
  const link = await linkFlags();
  await Promise.all(ROLES.map((role) => startCommand([command, ...link[role], ...flagsOf(role)]).ended));
}

async function testScore(folder, [method, ...followerFlags]) {
  const dir = scratchDirectory();
  const metrics = join(dir, 'metrics.json');
  await runPair('train', (role) => [
    ...['--method', method, '--data', join(folder, `${role}.csv.gz`), '--out', join(dir, role)],
    ...(role === 'leader' ? ['--label-column', 'y'] : followerFlags),
  ]);
  await runPair('predict', (role) => [
    ...['--from', join(dir, role), '--data', join(folder, `${role}-test.csv.gz`)],
    ...(role === 'leader' ? ['--out', join(dir, 'scores.csv'), '--metrics', metrics] : []),
  ]);
  const { auc, rmse } = JSON.parse(readFileSync(metrics, 'utf8'));
  return auc ?? rmse;
}

export async function run(...folders) {
  assert(folders.length > 0, 'Name one or more folders of data. The first lines of bench/accuracy.js describe them.');
  const print = (name, score) => console.log(`  ${name.padEnd(40)} ${score.toPrecision(5)}`);
  for (const folder of folders) {
    console.log(folder);
    const { pooled, alone } = await runPython('pooled_accuracy.py', folder);
    print('LightGBM, pooled', pooled);
    print('LightGBM, the leader alone', alone);
    for (const setting of SETTINGS) print(setting.join(' '), await testScore(folder, setting));
  }
}
