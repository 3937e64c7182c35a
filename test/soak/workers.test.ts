// Teams of processes whose members come and go.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { readStatus } from '../../src/run/control/control-client.js';
import { ROLES, commandPair, expectFailure, readJson, run, until } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { faultProxy } from '../support/proxy.js';
import { scratch } from '../support/scratch.js';
import {
  expectLaunchToFollowPyTorch,
  expectLosses,
  joinedData,
  lossesOf,
  parties,
  trainAlone,
} from '../jobs/workers-support.js';

test('3 launched workers a party follow PyTorch', () => expectLaunchToFollowPyTorch(3));

test('several workers pipeline, and a kill leaves their model as it was', async () => {
  // An epoch is 40 steps, and the pipeline drains after every 32.
  const flags = {
    ...joinedData([400]),
    align: 'ordered',
    epochs: 12,
    batchSize: 8,
    checkpointEvery: 5,
    pipelineDepth: 2,
  };
  const calm = await parties(2, flags);
  calm.beginAll();
  await calm.finish();
  const alone = lossesOf((await trainAlone({ ...flags, epochs: 1 })).leader);
  expect(lossesOf(calm.out.leader).slice(0, 32)).toEqual(alone.slice(0, 32).map((loss) => expect.closeTo(loss, 5)));

  const team = await parties(2, flags);
  team.beginAll();
  await until(async () => (await readStatus(team.out.follower).catch(() => {}))?.checkpointStep >= 64);
  const killed = team.running.follower[1];
  killed.kill();
  await killed.exited;
  team.begin('follower', 1);
  await team.finish(killed);
  expect(team.running.leader[0].stderr).toMatch(/Resuming from step/);
  expect(lossesOf(team.out.leader)).toEqual(lossesOf(calm.out.leader));
  for (const role of ROLES)
    expect(readJson(team.out[role], 'summary.json').modelSha256).toBe(
      readJson(calm.out[role], 'summary.json').modelSha256,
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
