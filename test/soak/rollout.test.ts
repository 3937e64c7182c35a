// Moving to another run or file, and stopping, under load.
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, it } from 'vitest';
import { deferred } from '../../src/core/deferred.js';
import { Random } from '../../src/core/random.js';
import { Interruption } from '../../src/run/stop-request.js';
import { ROLES, readJson, until } from '../support/cli.js';
import { faultProxy } from '../support/proxy.js';
import { scratch } from '../support/scratch.js';
import { customers, writeTables } from '../support/tables.js';
import { clientOf, followerRow, lookupService, pointAt, servingPair, startBoth } from '../jobs/serve/support.js';
import { QUICK, expectError, predictBoth, sharedRun } from '../jobs/support.js';

const RUNS = [1, 2, 3].map((seed) => sharedRun({ ...QUICK, leader: { seed } }));
const IDS = customers().map(({ id }) => id);
const runIds = [];
beforeAll(() => void runIds.push(...RUNS.map(({ leader }) => readJson(leader.out, 'summary.json').runId)));

/** Both parties' `from` and `data` as symbolic links to the first run. */
function links() {
  const dir = scratch();
  const linkTo = (name, target) => (pointAt(path.join(dir, name), target), path.join(dir, name));
  const own = (role) => ({ from: linkTo(role, RUNS[0][role].out), data: linkTo(`${role}.csv`, RUNS[0][role].data) });
  return { leader: own('leader'), follower: own('follower') };
}

const moveTo = (pair, role, run) => (pointAt(pair.options[role].from, RUNS[run][role].out), pair.reload(role));
const runOf = async (pair) => runIds.indexOf((await pair.send({ ids: [IDS[0]] })).body.runId);
const serves = (pair, run) => until(async () => (await runOf(pair)) === run);

/** Sends requests until `stop` is called, which resolves to the answers. A refused connection ends a client. */
function load(client, clientCount = 4) {
  const answers = [];
  let isOn = true;
  const clients = Array.from({ length: clientCount }, async (_, first) => {
    for (let row = first; isOn; row = (row + clientCount) % IDS.length) {
      const answer = await client.send({ ids: [IDS[row]] }).catch(({ code }) => ({ status: code }));
      answers.push({ row, ...answer });
      if (answer.status === 'ECONNREFUSED') return;
      await sleep(2);
    }
  });
  return { answers, stop: () => ((isOn = false), Promise.all(clients).then(() => answers)) };
}

it('serves the old run until both hold the new one, in either order and back again', async () => {
  const pair = await startBoth(links());
  await moveTo(pair, 'leader', 1);
  expect((await pair.call('/healthz')).body).toEqual({ status: 'ok', runId: runIds[0], nextRunId: runIds[1] });
  await moveTo(pair, 'follower', 2);
  expect(await runOf(pair)).toBe(0);
  await moveTo(pair, 'follower', 1);
  await serves(pair, 1);
  await moveTo(pair, 'follower', 0);
  expect(await runOf(pair)).toBe(1);
  await moveTo(pair, 'leader', 0);
  await serves(pair, 0);
  expect((await pair.call('/healthz')).body).toEqual({ status: 'ok', runId: runIds[0] });
});

it('fails no request and mixes no halves, however reloads and rounds overlap', async () => {
  const expected = [];
  for (const run of RUNS) expected.push((await predictBoth(run, run)).rows.map(({ score }) => Number(score)));
  const pair = await startBoth(links(), { proxy: faultProxy({ rttMs: 20 }) });
  const { stop } = load(clientOf(pair.port, { keepsAlive: true }));
  await Promise.all(
    ROLES.map(async (role) => {
      const random = new Random('reloads', role);
      for (let move = 0; move < 15; move++) await moveTo(pair, role, random.below(RUNS.length));
    }),
  );
  for (const run of RUNS.keys()) {
    await Promise.all(ROLES.map((role) => moveTo(pair, role, run)));
    await serves(pair, run);
  }
  const answers = await stop();
  expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
  const errors = answers.map(({ row, body }) => body.predictions[0].score - expected[runIds.indexOf(body.runId)][row]);
  expect(Math.max(...errors.map(Math.abs))).toBeLessThan(1e-6);
  expect(pair.logOf('leader').match(/Connected to/g)).toHaveLength(1);
});

it.each(ROLES)('the %s takes a new file at once, and refuses a broken file or run', async (role) => {
  const pair = await startBoth(links());
  const scoreOf = async (id) => (await pair.send({ ids: [id] })).body.predictions[0].score;
  const [before, { data, from }] = [await scoreOf(IDS[1]), pair.options[role]];
  pointAt(data, writeTables(customers().slice(1))[role].data);
  await pair.reload(role);
  expect(await scoreOf(IDS[0])).toBeNull();

  const damaged = scratch();
  for (const name of ['summary.json', 'preprocess.json'])
    fs.copyFileSync(path.join(RUNS[1][role].out, name), path.join(damaged, name));
  fs.writeFileSync(path.join(damaged, 'model.onnx'), 'half a model');
  for (const [link, target, cause] of [
    [data, writeTables([{ ...customers()[0], tenure: 'much', spending: 'much' }])[role].data, /line 2, column/],
    [from, damaged, /is not the model of this run/],
    [from, '/nowhere', /has no summary.json/],
  ]) {
    pointAt(link, target);
    await pair.reload(role);
    expect(pair.options[role].logger.lines.findLast((line) => line.startsWith('error: Refused'))).toMatch(cause);
    expect(await scoreOf(IDS[1])).toBe(before);
  }
  expect(pair.measures('serve.reloads').map(([, outcome]) => outcome)).toEqual(['ok', 'refused', 'refused', 'refused']);
});

it('refuses another model that the peer could not tell from the one that serves', async () => {
  const pair = await startBoth(links());
  const twin = scratch();
  for (const name of ['model.onnx', 'preprocess.json'])
    fs.copyFileSync(path.join(RUNS[1].leader.out, name), path.join(twin, name));
  fs.writeFileSync(
    path.join(twin, 'summary.json'),
    JSON.stringify({ ...readJson(RUNS[1].leader.out, 'summary.json'), runId: runIds[0] }),
  );
  pointAt(pair.options.leader.from, twin);
  await pair.reload('leader');
  expect(pair.logOf('leader')).toMatch(/Refused to reload.*could not tell the two apart/);
});

it.each(ROLES)('the %s may restart with the run that its peer has waiting, but not with another', async (role) => {
  const other = ROLES.find((one) => one !== role);
  const [pair, stop] = [await servingPair(links()), new AbortController()];
  void pair.start(other);
  const first = pair.start(role, { interrupt: stop.signal });
  await pair.healthIs(200);
  await moveTo(pair, other, 1);
  stop.abort(new Interruption('SIGTERM'));
  await first;
  const refused = await pair.start(role, { from: RUNS[2][role].out });
  expectError(refused, 'MISMATCH', /--from/);
  expect(refused.message + pair.logOf(other)).not.toMatch(/--out|--fresh/);
  void pair.start(role, { from: RUNS[1][role].out });
  await pair.healthIs(200);
  expect(await runOf(pair)).toBe(1);
});

it('a stopping leader answers every request that reaches it, on connections that are kept alive', async () => {
  const stop = new AbortController();
  const pair = await startBoth(links(), { proxy: faultProxy({ rttMs: 20 }), leader: { interrupt: stop.signal } });
  const clients = load(clientOf(pair.port, { keepsAlive: true }), 32);
  await until(() => clients.answers.length > 64);
  stop.abort(new Interruption('SIGTERM'));
  await pair.endings.leader;
  expect(new Set((await clients.stop()).map(({ status }) => status))).toEqual(new Set([200, 'ECONNREFUSED']));
});

it('a stopping follower finishes the lookups that it has begun', async () => {
  const [stop, hang] = [new AbortController(), deferred()];
  const service = await lookupService(customers().map(followerRow), () => hang.promise);
  const follower = { interrupt: stop.signal, data: undefined, lookupUrl: service.url, lookupTimeoutMs: 60_000 };
  const pair = await startBoth(links(), { follower });
  const accepted = pair.send({ ids: [IDS[0]] });
  await until(() => service.calls.length > 0);
  stop.abort(new Interruption('SIGTERM'));
  await pair.healthIs(503);
  hang.resolve();
  expect((await accepted).body.predictions).toMatchObject([{ score: expect.any(Number) }]);
  expectError(await pair.endings.follower, 'INTERRUPTED', /SIGTERM/);
});
