import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { noStats } from '../../../src/core/stats.js';
import { FedbridgeError } from '../../../src/index.js';
import { runJob } from '../../../src/jobs/common/run-job.js';
import { serveJob } from '../../../src/jobs/serve/serve.js';
import { RateLimiter } from '../../../src/jobs/serve/rate-limiter.js';
import { RequestQueue } from '../../../src/jobs/serve/requests/request-queue.js';
import { until } from '../../support/cli.js';
import { pairOptions } from '../../support/pair.js';
import { freePorts } from '../../support/ports.js';
import { scratch } from '../../support/scratch.js';
import { customers, merged, writeTables } from '../../support/tables.js';
import { QUICK, aloneFailure, expectError, predictBoth, scoring, sharedRun, startJob, trainBoth } from '../support.js';

const serve = (options) => runJob(serveJob, options);
const trained = sharedRun(QUICK);
const IDS = customers().map(({ id }) => id);

async function startLeader(...settings) {
  const port = await freePorts(1);
  const options = await pairOptions(merged(scoring(trained), { leader: { http: String(port) } }, ...settings));
  const call = (route, request) => fetch(`http://127.0.0.1:${port}${route}`, request);
  const post = (body, headers) => call('/v1/predict', { method: 'POST', body, headers });
  const healthIs = (status) => until(async () => (await call('/healthz').catch(() => {}))?.status === status);
  const ending = startJob(serve, options.leader);
  return { options, ending, call, post, healthIs, ask: (ids, headers) => post(JSON.stringify({ ids }), headers) };
}

async function startBoth(...settings) {
  const service = await startLeader(...settings);
  void startJob(serve, service.options.follower);
  await service.healthIs(200);
  return service;
}

it('gives the scores of predict, to many callers at once', async () => {
  const tables = writeTables(customers().slice(0, 60), { follower: { rows: customers().slice(10) } });
  const { rows } = await predictBoth(trained, tables);
  const { ask } = await startBoth(scoring(trained, tables));
  const answers = await Promise.all(rows.map(async ({ id }) => (await ask([id, IDS[99], id])).json()));
  rows.forEach(({ id, prediction, score }, at) => {
    const expected = { id, prediction: prediction || null, score: score ? expect.closeTo(Number(score), 6) : null };
    expect(answers[at].predictions).toEqual([expected, { id: IDS[99], prediction: null, score: null }, expected]);
  });
});

it('finds an id however its accents are composed', async () => {
  const id = 'Zoe\u0308';
  const { ask } = await startBoth(scoring(trained, writeTables([{ ...customers()[0], id }])));
  const { predictions } = await (await ask([id, id.normalize()])).json();
  expect(predictions).toMatchObject([id, id.normalize()].map((asked) => ({ id: asked, score: expect.any(Number) })));
});

it('finds an id of several columns in any spelling that the format allows', async () => {
  const rows = customers().map((row) => ({ ...row, month: '07' }));
  const columns = {
    leader: ['id', 'month', 'tenure', 'region'],
    follower: ['id', 'month', 'spending', 'subscription'],
  };
  const tables = writeTables(rows, { leader: { columns: columns.leader }, follower: { columns: columns.follower } });
  const { ask } = await startBoth(scoring(trained, tables), { idColumn: 'id,month', idFormat: 'caseless,number' });
  const asked = [
    [IDS[0].toUpperCase(), '7.0'],
    [IDS[0], 'July'],
  ];
  expect((await (await ask(asked)).json()).predictions).toMatchObject([
    { id: asked[0], score: expect.any(Number) },
    { id: asked[1], score: null },
  ]);
  for (const id of [IDS[0], [IDS[0]]]) expect((await (await ask([id])).json()).error).toMatch('[["id","month"]]');
});

it('refuses malformed requests, and goes on', async () => {
  const { call, post, ask } = await startBoth();
  for (const body of ['', '{', '[]', 'null', '{"ids":"a"}', '{"ids":[1]}', '{"id":["a"]}', Buffer.of(255)]) {
    expect((await post(body)).status, String(body)).toBe(400);
  }
  expect((await call('/v2/predict', { method: 'POST' })).status).toBe(404);
  expect((await call('/v1/predict')).status).toBe(405);
  expect((await ask(new Array(1001).fill('a'))).status).toBe(413);
  expect((await ask(['a'.repeat(2 ** 21)])).status).toBe(413);
  expect(await (await ask([])).json()).toEqual({ runId: expect.any(String), predictions: [] });
  const full = await Promise.all([1, 2, 3, 4, 5, 6].map(async () => (await ask(new Array(1000).fill(IDS[0]))).json()));
  for (const { predictions } of full) expect(predictions.filter(({ score }) => score > 0)).toHaveLength(1000);
});

it('asks for its bearer token, except of a health check', async () => {
  const { ask } = await startBoth({ leader: { httpToken: 'open-sesame' } });
  const statusWith = async (authorization) => (await ask([IDS[0]], authorization && { authorization })).status;
  const statuses = await Promise.all([undefined, 'Bearer wrong', 'open-sesame', 'Bearer open-sesame'].map(statusWith));
  expect(statuses).toEqual([401, 401, 401, 200]);
});

it.each(['INTERRUPTED', 'STORAGE_FAILED'])(
  'answers 503 while a follower is away after %s, and recovers',
  async (code) => {
    const { options, ask, healthIs } = await startLeader();
    await healthIs(503);
    const stop = new AbortController();
    const follower = startJob(serve, { ...options.follower, interrupt: stop.signal });
    await healthIs(200);
    const before = await (await ask([IDS[0]])).json();
    stop.abort(new FedbridgeError(code, 'Gone.'));
    await follower;
    await healthIs(503);
    expect((await ask([IDS[0]])).status).toBe(503);
    void startJob(serve, options.follower);
    await healthIs(200);
    expect(await (await ask([IDS[0]])).json()).toEqual(before);
  },
);

it('lets no half of another run take the place of the follower', async () => {
  const other = writeTables();
  await trainBoth(other, QUICK);
  const { options, healthIs } = await startLeader();
  const stop = new AbortController();
  const follower = startJob(serve, { ...options.follower, interrupt: stop.signal });
  await healthIs(200);
  stop.abort(new FedbridgeError('INTERRUPTED', 'Gone.'));
  await follower;
  expectError(
    await startJob(serve, { ...options.follower, from: other.follower.out }),
    'MISMATCH',
    /the run in --from/,
  );
  await healthIs(503);
});

it('holds the leader to the limit of the follower, which records each id that it is asked for', async () => {
  const auditLog = path.join(scratch(), 'audit.jsonl');
  const { ask } = await startBoth({ follower: { maxIdsPerMinute: 3, auditLog } });
  const statuses = [];
  for (const ids of [IDS.slice(0, 2), IDS.slice(2, 4), [IDS[4], 'not-the-leaders']])
    statuses.push((await ask(ids)).status);
  expect(statuses).toEqual([200, 429, 200]);
  expect(
    fs
      .readFileSync(auditLog, 'utf8')
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line)),
  ).toMatchObject([
    { answered: true, ids: IDS.slice(0, 2) },
    { answered: false, ids: IDS.slice(2, 4) },
    { answered: true, ids: [IDS[4]] },
  ]);
  expect(fs.statSync(auditLog).mode & 0o777).toBe(0o600);
});

it.each([
  ['leader', { http: '0.0.0.0:1' }, /needs a bearer token/],
  ['leader', { auditLog: 'audit' }, /--audit-log is for the follower/],
  ['leader', { httpCert: 'cert' }, /needs both/],
  ['follower', { lookupUrl: 'http://localhost' }, /either --data or --lookup-url/],
  ['follower', { data: undefined }, /either --data or --lookup-url/],
  ['follower', { data: undefined, lookupUrl: 'localhost:80' }, /must start with http/],
  ['follower', { lookupTimeoutMs: 1 }, /need --lookup-url/],
  ['follower', { http: '1' }, /--http is for the leader/],
  ['follower', { auditLog: '/nothing/audit' }, /Cannot write --audit-log/],
])('as the %s, refuses %j', async (role, options, pattern) => {
  expectError(await aloneFailure(serve, role, scoring(trained), { [role]: options }), 'INVALID_ARGUMENT', pattern);
});

describe('in simulated time', () => {
  function simulateTime() {
    vi.useFakeTimers();
    onTestFinished(() => vi.useRealTimers());
  }

  /** A queue whose rounds end when the test says so. */
  async function manualQueue(maxRounds) {
    simulateTime();
    const [rounds, never] = [[], new Promise(() => {})];
    const score = (requests) =>
      new Promise((resolve) =>
        rounds.push({
          requests,
          end: (outcome) => resolve(requests.map(({ ids }) => outcome ?? { predictions: ids })),
        }),
      );
    const queue = new RequestQueue(score, noStats);
    const follower = { maxRounds, lookupTimeoutMs: 0, leaving: never, ended: never, probe: async () => {} };
    void queue.serve(follower);
    await vi.advanceTimersByTimeAsync(0);
    return { queue, rounds };
  }

  it('requests that wait share a round, and too many are turned away', async () => {
    const { queue, rounds } = await manualQueue(1);
    void queue.submit({ ids: ['first'] });
    await vi.advanceTimersByTimeAsync(1);
    const waiting = Array.from({ length: 1024 }, (_, at) => queue.submit({ ids: [`id-${at}`] }));
    expect(await queue.submit({ ids: ['one too many'] })).toBe('busy');
    rounds[0].end();
    await vi.advanceTimersByTimeAsync(1);
    rounds[1].end();
    expect(await Promise.all(waiting)).toEqual(waiting.map((_, at) => ({ predictions: [`id-${at}`] })));
  });

  it('a follower that hangs counts as away until it answers', async () => {
    const { queue, rounds } = await manualQueue(1);
    const outcome = queue.submit({ ids: ['a'] });
    await vi.advanceTimersByTimeAsync(3000);
    expect([await outcome, queue.isAvailable]).toEqual(['away', false]);
    rounds[0].end();
    await vi.advanceTimersByTimeAsync(1000);
    expect(queue.isAvailable).toBe(true);
  });

  it('the requests of a failed round are tried alone, unless every round fails', async () => {
    const { queue, rounds } = await manualQueue(100);
    const sizes = [];
    for (let burst = 0; burst < 4; burst++) {
      const outcomes = ['a', 'b', 'c'].map((id) => queue.submit({ ids: [id] }));
      for (let round; await vi.advanceTimersByTimeAsync(5), (round = rounds.shift()); round.end('follower-failed'))
        sizes.push(round.requests.length);
      expect(await Promise.all(outcomes)).toEqual(new Array(3).fill('follower-failed'));
    }
    expect(sizes).toEqual([3, 1, 1, 1, 3, 1, 1, 1, 3, 3]);
  });

  it('an id counts against the limit for one minute', async () => {
    simulateTime();
    const { permit } = await RateLimiter.open(2, undefined);
    const answers = [];
    for (const waitMs of [0, 30_000, 29_999, 1, 0]) {
      vi.advanceTimersByTime(waitMs);
      answers.push(await permit(['a']));
    }
    expect(answers).toEqual([true, true, false, true, false]);
  });
});

it('warns the owner of a changed column once, and sends no control character', async () => {
  const id = 'a\u009b2Jb';
  const rows = customers().map((row) => ({ ...row, spending: 1000 * row.spending }));
  const { ask, options } = await startBoth(scoring(trained, writeTables(rows.with(0, { ...rows[0], id }))));
  const text = await (await ask([id])).text();
  expect([text.includes('\u009b'), JSON.parse(text).predictions[0].id]).toEqual([false, id]);
  expect(options.follower.logger.lines.filter((line) => line.includes('"spending"'))).toHaveLength(1);
  expect(options.leader.logger.lines.join()).not.toContain('The column');
});
