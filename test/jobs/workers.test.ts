import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { Random } from '../../src/core/random.js';
import { readStatus } from '../../src/run/control/control-client.js';
import { generateKeyPair } from '../../src/jobs/keygen.js';
import { ROLES, commandPair, expectFailure, metricsOf, readJson, run, start, until } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { faultProxy } from '../support/proxy.js';
import { fixture, scratch } from '../support/scratch.js';

/** Made-up joined rows, as one file a party or as blocks. `shop` has enough values to be embedded. */
function joinedData(blockSizes) {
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
async function parties(workers, { leader, follower, ...shared }) {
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

async function trainAlone(flags) {
  const out = { leader: scratch(), follower: scratch() };
  const pair = await commandPair(flags);
  await pair.finish({ leader: { out: out.leader }, follower: { out: out.follower } });
  return out;
}

const lossesOf = (dir) => metricsOf(dir).map(({ loss }) => loss);

function expectLosses(dir, expected, tolerance) {
  expect(metricsOf(dir).map(({ step }) => step)).toEqual(expected.map((_, at) => at + 1));
  expect(Math.max(...lossesOf(dir).map((loss, at) => Math.abs(loss - expected[at])))).toBeLessThan(tolerance);
}

test.each([2, 3])('%i launched workers a party follow PyTorch', async (workers) => {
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
});

test('with TLS, embeddings, validation and a last batch of one row, two workers learn what one does', async () => {
  const keys = scratch();
  const pairs = Object.fromEntries(
    await Promise.all(ROLES.map(async (role) => [role, await generateKeyPair(role, keys)])),
  );
  const data = joinedData([401]);
  const tls = (role, peer) => ({
    ...data[role],
    tlsCert: pairs[role].certPath,
    tlsKey: pairs[role].keyPath,
    tlsCa: pairs[peer].certPath,
  });
  const schedule = { align: 'ordered', epochs: 3, batchSize: 32 };
  const alone = await trainAlone({ ...schedule, ...data });
  const team = await parties(2, {
    ...schedule,
    leader: tls('leader', 'follower'),
    follower: tls('follower', 'leader'),
  });
  team.beginAll();
  await team.finish();

  expect(readJson(team.out.follower, 'preprocess.json').inputs.map(({ dtype }) => dtype)).toContain('int64');
  expectLosses(team.out.leader, lossesOf(alone.leader), 1e-4);
  expect(readJson(team.out.leader, 'summary.json').valid.loss).toBeCloseTo(
    readJson(alone.leader, 'summary.json').valid.loss,
    4,
  );
});

test('workers that die, leave, return and join leave the losses as they were', async () => {
  const flags = { ...joinedData([400]), align: 'ordered', epochs: 25, batchSize: 16, checkpointEvery: 7, lr: 0.0005 };
  const alone = await trainAlone(flags);
  // The delay on rank 0's link makes the run outlast all the changes.
  const proxy = await faultProxy({ rttMs: 100 });
  const first = await freePorts(3);
  const peer = [await proxy.via(first), first + 1, first + 2].map((port) => `127.0.0.1:${port}`).join(',');
  const links = {
    leader: { ...flags.leader, listen: undefined, noListen: true, peer },
    follower: { ...flags.follower, listen: first, peer: undefined },
  };
  const team = await parties(3, { ...flags, ...links, workers: 2, minWorkers: 1, maxWorkers: 3 });
  const { running } = team;
  const groupings = () => running.leader[0]?.stderr.match(/Training with .*/g) ?? [];
  const after = async (change, grouping) => {
    const seen = groupings().length;
    change();
    await until(
      () =>
        groupings()
          .slice(seen)
          .some((line) => grouping.test(line)),
      () => `${grouping} in:\n${running.leader[0].stderr}`,
    );
  };
  await after(() => team.beginAll(2), /ranks 0, 1\./);
  await after(() => ROLES.forEach((role) => team.begin(role, 2)), /ranks 0, 1, 2\./);
  const killed = running.follower[1];
  await after(() => killed.kill(), /ranks 0, 2\./);
  await after(() => team.begin('follower', 1), /ranks 0, 1, 2\./);
  const leaver = running.leader[2];
  await after(() => leaver.kill('SIGTERM'), /ranks 0, 1\./);
  running.follower[0].kill();
  await running.follower[0].exited;
  await team.begin('follower', 0).says(/ranks 0, 1\./);
  proxy.rttMs = 0;
  await team.finish(leaver);

  expect((await leaver.exited).code).toBe(143);
  expectLosses(team.out.leader, lossesOf(alone.leader), 1e-3);
});

test('under launch, a worker that is stopped has a checkpoint taken first, and comes back', async () => {
  const { leader, follower } = joinedData([400]);
  const out = scratch();
  const endless = { align: 'ordered', epochs: 1e6, checkpointEvery: 1e9, logFormat: 'json', logLevel: 'debug' };
  const { flags } = await commandPair({ ports: 2, ...endless, leader: { ...leader, out }, follower });
  const [launcher] = ROLES.map((role) => start(['launch', { workers: 2 }, '--', 'train', flags[role]]));
  await launcher.says(/Epoch 1\b/);
  process.kill(JSON.parse(/.*"Rank 1: .*/.exec(launcher.stderr)[0]).pid, 'SIGTERM');
  await launcher.says(/Resuming from step [1-9][^]*Training with 2 workers/);
  launcher.kill('SIGTERM');
  expect((await launcher.exited).code).toBe(143);
});

test('missing ranks are named on both sides', async () => {
  const team = await parties(3, { ...joinedData([40]), align: 'ordered' });
  for (const rank of [0, 1, 2]) team.begin('follower', rank);
  await team.running.follower[0].says(/Waiting for the leader/);
  team.begin('leader', 0, { startTimeout: 3 });
  for (const role of ROLES) expectFailure(await team.running[role][0].exited, 138, /the leader lacks ranks 1, 2/);
});

test('a worker with other data ends the job, and is named', async () => {
  const team = await parties(2, { ...joinedData([40]), align: 'ordered' });
  for (const [role, rank] of [
    ['leader', 0],
    ['leader', 1],
    ['follower', 0],
  ])
    team.begin(role, rank);
  team.begin('follower', 1, joinedData([41]).follower);
  expectFailure(await team.running.follower[0].exited, 2, /Rank 1 differs from rank 0 in --data/);
  for (const worker of team.running.leader) expect((await worker.exited).code).toBe(1);
});

test.each([
  [{ pipelineDepth: 2 }, /--pipeline-depth/],
  [{ protocol: 'fedlearner' }, /--workers/],
  [{ workerRank: 2 }, /--worker-rank 2/],
  [{ minWorkers: 3 }, /--min-workers/],
  [{ masterAddr: 'elsewhere.invalid:9000' }, /--cluster-token-file/],
])('several workers refuse %j', async (flags, message) => {
  const { flags: pair } = await commandPair({ ports: 2, workers: 2 });
  expectFailure(await run([{ ...pair.leader, ...flags }]), 2, message);
});

test('blocks are shared out, in training and in prediction, which outlives a worker and can be aborted', async () => {
  const data = joinedData([50, 3, 80, 64, 17, 40, 33, 21]);
  const team = await parties(2, { ...data, epochs: 4, batchSize: 16 });
  team.beginAll();
  await team.finish();
  const { rows, valid } = readJson(team.out.leader, 'summary.json');
  expect([rows.shared, rows.train + rows.valid]).toEqual([308, 308]);
  expect(valid.auc).toBeGreaterThan(0.8);

  const fresh = joinedData(new Array(60).fill(20));
  const scoring = (out) => ({
    command: 'predict',
    leader: { ...fresh.leader, from: team.out.leader, out },
    follower: { ...fresh.follower, from: team.out.follower },
  });
  const [expected, actual, aborted] = ['one', 'many', 'aborted'].map((name) => path.join(scratch(), `${name}.csv`));
  await (await commandPair(scoring(expected))).finish();
  const unitsOf = async (out) => JSON.parse((await run(['status', `${out}.job`, '--json'])).stdout).units;
  const unitsDone = async (out) => (await readStatus(`${out}.job`).catch(() => undefined))?.units?.done;

  // Only rank 0's link is slow, so the job lasts while rank 1 comes and goes.
  const slowed = async (out) => {
    const scorers = await parties(2, scoring(out));
    const proxy = await faultProxy({ rttMs: 100 });
    const port = await freePorts(1);
    const link = (own) => `127.0.0.1:${own},127.0.0.1:1`;
    scorers.begin('leader', 0, { noListen: true, listen: undefined, peer: link(await proxy.via(port)) });
    scorers.begin('follower', 0, { listen: link(port), peer: undefined });
    await until(async () => (await unitsDone(out)) > 0);
    return scorers;
  };
  const scorers = await slowed(actual);
  for (const role of ROLES) scorers.begin(role, 1);
  await until(async () => (await unitsDone(actual)) > 15);
  scorers.running.leader[1].kill();
  await scorers.running.leader[0].says(/Lost worker 1/);
  scorers.begin('leader', 1);
  await scorers.finish();
  expect(fs.readFileSync(actual, 'utf8')).toBe(fs.readFileSync(expected, 'utf8'));
  expect(await unitsOf(actual)).toEqual({ pending: 0, running: 0, done: 60, failed: 0, cancelled: 0 });

  const doomed = await slowed(aborted);
  await run(['abort', `${aborted}.job`]);
  for (const role of ROLES) expectFailure(await doomed.running[role][0].exited, 1, /abort/i);
  expect((await unitsOf(aborted)).cancelled).toBeGreaterThan(0);
  expect(fs.existsSync(aborted)).toBe(false);
});
