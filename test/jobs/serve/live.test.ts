// Features that come in the request, and from the follower's service.
import fs from 'node:fs';
import { expect, it } from 'vitest';
import { deferred } from '../../../src/core/deferred.js';
import { readJson, until } from '../../support/cli.js';
import { scratchFile } from '../../support/scratch.js';
import { customers, writeTables } from '../../support/tables.js';
import { followerRow, leaderRow, lookupService, startBoth } from './support.js';
import { QUICK, predictBoth, sharedRun, trainBoth } from '../support.js';

const trained = sharedRun(QUICK);
const TODAY = customers({ count: 30, seed: 1 });
const ROWS = TODAY.map(leaderRow);
const SECRET = 'internal-db.example';

async function startLive({ intercept, run = trained, rows = TODAY.map(followerRow), leader, follower } = {}) {
  const service = await lookupService(rows, intercept);
  const pair = await startBoth({
    leader: { from: run.leader.out, ...leader },
    follower: { from: run.follower.out, lookupUrl: service.url, ...follower },
  });
  return { ...pair, calls: service.calls };
}

const asPredicted = ({ id, prediction, score }) => ({
  id,
  prediction: prediction || null,
  score: score ? expect.closeTo(Number(score), 6) : null,
});

it("gives the scores of predict for today's rows, and batches the lookups", async () => {
  const known = TODAY.slice(5);
  const expected = (await predictBoth(trained, writeTables(TODAY, { follower: { rows: known } }))).rows.map(
    asPredicted,
  );
  const { send, calls } = await startLive({ rows: known.map(followerRow) });
  const { runId } = readJson(trained.leader.out, 'summary.json');
  const answers = await Promise.all(ROWS.map((row) => send({ rows: [row] })));
  expect(answers).toEqual(expected.map((one) => ({ status: 200, body: { runId, predictions: [one] } })));
  calls.length = 0;
  expect((await send({ rows: [...ROWS, ROWS[7]] })).body.predictions).toEqual([...expected, expected[7]]);
  expect(calls).toEqual([TODAY.map(({ id }) => id)]);
});

it.each(['network', 'trees', 'scorecard'])('gives the reasons and the fallback of predict, for %s', async (method) => {
  const run = writeTables(customers({ count: 400 }));
  const length = method === 'network' ? { epochs: 2 } : { trees: 4 };
  await trainBoth(run, { method, align: 'ordered', leader: { ...length, baseline: true } });
  const known = TODAY.slice(5);
  const [leader, follower] = [{ fallback: true }, { shareNames: method === 'trees' }];
  const files = writeTables(TODAY, { follower: { rows: known } });
  const { rows } = await predictBoth(run, files, { leader: { ...leader, reasons: 2 }, follower });
  const expected = rows.map((row) => ({ ...asPredicted(row), fallback: row.fallback === '1' }));
  const reasons = rows.map(({ reason1, reason2 }) => [reason1, reason2].filter(Boolean));
  expect(reasons.flat()).toContain({ network: 'follower', trees: 'spending', scorecard: 'f1' }[method]);

  const { send } = await startLive({ run, rows: known.map(followerRow), leader, follower });
  const [plain, explained, wrong] = await Promise.all(
    [undefined, 2, -1].map((count) => send({ rows: ROWS, reasons: count })),
  );
  expect(plain.body.predictions).toEqual(expected);
  expect(explained.body.predictions).toEqual(expected.map((one, at) => ({ ...one, reasons: reasons[at] })));
  expect(wrong).toMatchObject({ status: 400, body: { error: expect.stringMatching(/"reasons" must be/) } });
});

it('reads values as a file has them, whatever other requests hold', async () => {
  const { send } = await startLive();
  const scoreOf = async (fields) => (await send({ rows: [{ id: ROWS[0].id, ...fields }] })).body.predictions[0].score;
  const region = 'northland';
  const spellings = [
    [{ tenure: '1.250', region }, 1.25],
    [{ tenure: '1,5', region }, 1.5],
    [{ Tenure: ' 7 ', REGION: ' Northland' }, 7],
    [{ tenure: 'N/A', region }, null],
  ];
  const together = await Promise.all(spellings.map(([fields]) => scoreOf(fields)));
  for (const [at, [, tenure]] of spellings.entries())
    expect(together[at]).toBeCloseTo(await scoreOf({ tenure, region }), 6);
  expect(new Set(together).size).toBe(spellings.length);
});

it('names the row and the field of a fault, and scores the requests beside it', async () => {
  const { send } = await startLive();
  const faults = [
    [{ ...ROWS[1], tenure: 'much' }, /row 2, column "tenure"/],
    [{ ...ROWS[1], tenure: undefined, tenur: 3 }, /row 2, column "tenure": the field is absent/],
    [{ ...ROWS[1], region: { name: 'x' } }, /row 2, column "region"/],
    [{ ...ROWS[1], tenure: [1, 2] }, /row 2, column "tenure"/],
    [{ ...ROWS[1], id: ' ' }, /row 2, column "id"/],
    [{ ...ROWS[1], id: 1.5 }, /row 2, column "id"/],
    ['text', /row 2 is not a JSON object/],
  ];
  const answers = await Promise.all(
    faults.flatMap(([row]) => [send({ rows: [ROWS[0], row] }), send({ rows: [ROWS[0]] })]),
  );
  const expected = faults.flatMap(([, pattern]) => [
    { status: 400, body: { error: expect.stringMatching(pattern) } },
    { status: 200 },
  ]);
  expect(answers).toMatchObject(expected);
  expect(await send({ ids: ['a'] })).toMatchObject({
    status: 400,
    body: { error: expect.stringMatching(/no --data/) },
  });
  expect((await send({ ids: [], rows: [] })).status).toBe(400);
  expect((await send({ rows: [] })).body.predictions).toEqual([]);
});

it('reports the fields that it does not know', async () => {
  const { send } = await startLive({ leader: { data: trained.leader.data } });
  const { body } = await send({ rows: [ROWS[0], { ...ROWS[1], colour: 'red' }], trace: 1 });
  expect(body.unknownFields).toEqual(['trace', 'rows[].colour']);
  expect((await send({ ids: ['a'], features: [{}] })).body.unknownFields).toEqual(['features']);
  expect((await send({ row: [] })).body.error).toMatch(/Unknown fields: "row"/);
});

it('takes a key of several columns in its format, and scores ids alone for a leader with only labels', async () => {
  const rows = customers().map((row, at) => ({ ...row, month: String(1 + (at % 12)) }));
  const columns = { leader: ['id', 'month', 'label'], follower: ['id', 'month', 'spending', 'subscription'] };
  const run = writeTables(rows, { leader: { columns: columns.leader }, follower: { columns: columns.follower } });
  await trainBoth(run, QUICK, { idColumn: 'id,month', idFormat: 'caseless,number' });
  const intercept = (ids, response) => response.end(JSON.stringify({ rows: [{ ...followerRow(rows[0]), month: 1 }] }));
  const { send, calls } = await startLive({ run, intercept });
  const id = [rows[0].id.toUpperCase(), '01'];
  const score = expect.closeTo(Number((await predictBoth(run, run)).rows[0].score), 6);
  for (const body of [{ rows: [{ id: id[0], month: id[1] }] }, { ids: [id] }])
    expect((await send(body)).body.predictions).toMatchObject([{ id, score }]);
  expect(calls[0]).toEqual([[rows[0].id, '1']]);
  expect((await send({ ids: ['a'] })).status).toBe(400);
});

it('answers 503 for just the requests whose lookup fails, and keeps the cause from the leader', async () => {
  const replyWith = (rows) => (response) => response.end(JSON.stringify({ rows }));
  const failures = [
    [(response) => response.writeHead(500).end(SECRET), /status 500/],
    [(response) => response.writeHead(302, { location: '/other' }).end(), /status 302/],
    [(response) => response.end(SECRET), /must answer with JSON/],
    [(response) => response.destroy(), /could not be reached/],
    [(response) => response.write('{"rows":', () => response.destroy()), /broke off/],
    [(response) => response.end(' '.repeat(2 ** 21)), /more than 1 MiB/],
    [replyWith([{ ...followerRow(TODAY[0]), spending: SECRET }]), /column "spending"/],
    [replyWith([followerRow(TODAY[0]), followerRow(TODAY[0])]), /twice/],
    [replyWith([{ ...followerRow(TODAY[0]), id: SECRET }]), /not asked for/],
  ];
  let fail;
  const intercept = (ids, response) => ids.includes(ROWS[0].id) && (fail(response), true);
  const { send, call, logOf, measures } = await startLive({ intercept });
  for (const [failure, pattern] of failures) {
    fail = failure;
    const answers = await Promise.all(ROWS.slice(0, 4).map((row) => send({ rows: [row] })));
    expect(
      answers.map(({ status }) => status),
      String(pattern),
    ).toEqual([503, 200, 200, 200]);
    expect(logOf('follower')).toMatch(pattern);
    expect(JSON.stringify(answers) + logOf('leader')).not.toContain(SECRET);
  }
  expect((await call('/healthz')).status).toBe(200);
  expect(new Set(measures('serve.lookups').map(([, outcome]) => outcome))).toEqual(new Set(['ok', 'failed', 'faulty']));
});

it('answers later requests while a lookup hangs', async () => {
  const hang = deferred();
  const { send, calls } = await startLive({
    intercept: (ids) => ids.includes(ROWS[0].id) && hang.promise,
    follower: { lookupTimeoutMs: 60_000 },
  });
  const slow = send({ rows: [ROWS[0]] });
  await until(() => calls.length === 1);
  for (const row of ROWS.slice(1, 5)) expect((await send({ rows: [row] })).status).toBe(200);
  hang.resolve();
  expect((await slow).status).toBe(200);
});

it('gives up on a lookup at its deadline', async () => {
  const { send, logOf } = await startLive({ intercept: () => true, follower: { lookupTimeoutMs: 50 } });
  expect((await send({ rows: [ROWS[0]] })).status).toBe(503);
  expect(logOf('follower')).toMatch(/took over 50 ms/);
});

it('sends its token, reads it again at a reload, and looks up only what the limit and the audit log have passed', async () => {
  const [lookupTokenFile, auditLog] = [scratchFile('first\n', 'token'), scratchFile('', 'audit')];
  const tokens = [];
  const intercept = (ids, response, { headers }) => void tokens.push(headers.authorization);
  const { send, reload } = await startLive({ intercept, follower: { lookupTokenFile, auditLog, maxIdsPerMinute: 2 } });
  const statuses = [(await send({ rows: [ROWS[0]] })).status];
  fs.writeFileSync(lookupTokenFile, 'second');
  await reload('follower');
  for (const row of ROWS.slice(1, 3)) statuses.push((await send({ rows: [row] })).status);
  expect([statuses, tokens]).toEqual([
    [200, 200, 429],
    ['Bearer first', 'Bearer second'],
  ]);
  const lines = fs.readFileSync(auditLog, 'utf8').trim().split('\n');
  expect(lines.map((line) => JSON.parse(line))).toMatchObject(
    [0, 1, 2].map((at) => ({ answered: at < 2, ids: [ROWS[at].id] })),
  );
});

it("reports each party's drifted columns to that party", async () => {
  const many = customers({ count: 200, seed: 2 });
  const { send, measures, logOf } = await startLive({
    rows: many.map((row) => ({ ...followerRow(row), spending: 1e5 })),
  });
  await send({ rows: many.map((row) => ({ ...leaderRow(row), region: 'abroad' })) });
  await until(() => measures('serve.drift').length >= 2);
  expect(measures('serve.drift').slice(0, 2).sort()).toEqual([
    [1, 'region'],
    [1, 'spending'],
  ]);
  expect(logOf('leader')).toMatch(/"region" has categories/);
  expect(logOf('leader')).not.toMatch(/spending/);
});
