import fs from 'node:fs';
import path from 'node:path';
import { expect } from 'vitest';
import { Random } from '../../src/core/random.js';
import { ROLES, commandPair, metricsOf, readJson, run } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { fixture, scratch } from '../support/scratch.js';

/** Made-up joined rows, as one file a party or as blocks. `shop` has enough values to be embedded. */
export function joinedData(blockSizes) {
  const random = new Random('workers');
  const dirs = { leader: scratch(), follower: scratch() };
  let id = 0;
  blockSizes.forEach((size, block) => {
    const lines = { leader: ['id,label,age'], follower: ['id,spend,shop'] };
    for (let row = 0; row < size; row++, id++) {
      const spend = random.next();
      lines.leader.push(`r${id},${spend + random.next() / 3 > 0.66 ? 'yes' : 'no'},${random.below(60)}`);
      lines.follower.push(`r${id},${spend.toFixed(4)},shop${random.below(150)}`);
    }
    for (const role of ROLES) fs.writeFileSync(path.join(dirs[role], `${block}.csv`), lines[role].join('\n'));
  });
  const dataOf = (role) => ({ data: blockSizes.length > 1 ? dirs[role] : path.join(dirs[role], '0.csv') });
  return { leader: dataOf('leader'), follower: dataOf('follower') };
}

/** Two parties whose workers the test starts one by one. */
export async function parties(workers, { leader, follower, ...shared }) {
  const masters = await freePorts(2);
  const own = (at, flags) => ({
    masterAddr: `127.0.0.1:${masters + at}`,
    ...(!shared.command && { out: scratch() }),
    ...flags,
  });
  const pair = await commandPair({
    ports: workers,
    workers,
    ...shared,
    leader: own(0, leader),
    follower: own(1, follower),
  });
  const running = { leader: [], follower: [] };
  const begin = (role, workerRank, extra) => (running[role][workerRank] = pair.start(role, { workerRank, ...extra }));
  return {
    out: { leader: pair.flags.leader.out, follower: pair.flags.follower.out },
    masterPorts: { leader: masters, follower: masters + 1 },
    running,
    begin,
    beginAll(count = workers) {
      for (const role of ROLES) for (let rank = 0; rank < count; rank++) begin(role, rank);
    },
    async finish(...gone) {
      for (const worker of Object.values(running).flat()) {
        const { code, stderr } = await worker.exited;
        if (!gone.includes(worker)) expect(code, stderr).toBe(0);
      }
    },
  };
}

export async function trainAlone(flags) {
  const out = { leader: scratch(), follower: scratch() };
  const pair = await commandPair(flags);
  await pair.finish({ leader: { out: out.leader }, follower: { out: out.follower } });
  return out;
}

export const lossesOf = (dir) => metricsOf(dir).map(({ loss }) => loss);

export function expectLosses(dir, expected, tolerance) {
  expect(metricsOf(dir).map(({ step }) => step)).toEqual(expected.map((_, at) => at + 1));
  expect(Math.max(...lossesOf(dir).map((loss, at) => Math.abs(loss - expected[at])))).toBeLessThan(tolerance);
}

export async function expectLaunchToFollowPyTorch(workers) {
  const { epochs, batchSize, runs } = readJson(fixture('parity', 'expected.json'));
  const own = (role) => ({
    data: fixture('parity', `${role}.csv`),
    model: fixture('parity', `${role}.onnx`),
    out: scratch(),
  });
  const schedule = { epochs, batchSize, noShuffle: true, validFraction: 0, lr: runs.adam.optimizer.lr };
  const { flags } = await commandPair({
    ports: workers,
    preprocess: 'none',
    leader: { ...own('leader'), ...schedule },
    follower: own('follower'),
  });
  for (const { code, stderr } of await Promise.all(
    ROLES.map((role) => run(['launch', { workers }, '--', 'train', flags[role]])),
  )) {
    expect(code, stderr).toBe(0);
  }
  expectLosses(flags.leader.out, runs.adam.losses, 1e-4);
}
