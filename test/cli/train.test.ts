import fs from 'node:fs';
import path from 'node:path';
import { expect, it } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { encodeRows } from '../../src/data/features/preprocess.js';
import { readTable } from '../../src/data/table/read-table.js';
import { largestGap, plainSession } from '../onnx/support.js';
import { ROLES, commandPair, metricsOf, readJson, run } from '../support/cli.js';
import { fixture, scratch } from '../support/scratch.js';
import { customers, filesIn, merged, parseCsv, writeTables } from '../support/tables.js';

const QUICK = { align: 'ordered', epochs: 2 };
const byRole = (make) => Object.fromEntries(ROLES.map((role) => [role, make(role)]));
const savedModel = ({ out }) => plainSession(fs.readFileSync(path.join(out, 'model.onnx')));

/** The saved halves on some rows, with no code of ours but the encoding. */
async function plainLogits(parties, rows) {
  let outputs = {};
  for (const party of [parties.follower, parties.leader]) {
    const preprocess = readJson(party.out, 'preprocess.json');
    const features = encodeRows(preprocess, await readTable(party.data, { schema: preprocess.schema }), rows);
    const model = await savedModel(party);
    outputs = await model({ ...features.gather(rows.map((_, at) => at)), ...outputs });
  }
  return Object.values(outputs)[0].data;
}

it.each(['sgd', 'adam'])('matches every loss of PyTorch with %s', async (optimizer) => {
  const { epochs, batchSize, rows, runs } = readJson(fixture('parity', 'expected.json'));
  const parties = byRole((role) => ({
    data: fixture('parity', `${role}.csv`),
    model: fixture('parity', `${role}.onnx`),
    out: scratch(),
  }));
  const leader = { epochs, batchSize, optimizer, lr: runs[optimizer].optimizer.lr, noShuffle: true, validFraction: 0 };
  await (await commandPair(merged(parties, { preprocess: 'none', align: 'ordered', leader }))).finish();
  const losses = metricsOf(parties.leader.out).map(({ loss }) => loss);
  expect(largestGap(losses, runs[optimizer].losses)).toBeLessThan(1e-5);
  const logits = await plainLogits(
    parties,
    new Int32Array(rows).map((_, at) => at),
  );
  expect(largestGap(logits, runs[optimizer].finalLogits.data)).toBeLessThan(1e-3);
});

it('trains embeddings on both sides, whose saved halves give what validation and predict saw', async () => {
  const rows = customers({ count: 200 }).map((row, at) => ({ ...row, held: at < 50 }));
  const tables = writeTables(rows, { leader: { columns: ['id', 'label', 'tenure', 'region', 'held'] } });
  const models = byRole((role) => ({ model: fixture('job', `wide-deep-${role}.onnx`) }));
  const flags = {
    leader: { input: ['numbers=tenure', 'category=region'], validColumn: 'held', epochs: 15, lr: 0.05 },
    follower: { input: ['numbers=spending', 'category=subscription'] },
  };
  await (await commandPair(merged(tables, models, flags))).finish();
  const { valid } = readJson(tables.leader.out, 'summary.json');
  expect(valid.auc).toBeGreaterThan(0.95);

  const logits = Array.from(
    await plainLogits(
      tables,
      new Int32Array(50).map((_, at) => at),
    ),
  );
  const losses = logits.map((logit, at) => Math.log1p(Math.exp(rows[at].label === 'stayed' ? -logit : logit)));
  expect(losses.reduce((sum, loss) => sum + loss) / 50).toBeCloseTo(valid.loss, 6);

  const scoring = byRole((role) => ({ from: tables[role].out, data: tables[role].data }));
  const { leader } = await (await commandPair({ command: 'predict', ...scoring })).finish();
  const scores = parseCsv(leader.stdout).map(({ score }) => Number(score));
  expect(
    largestGap(
      scores.slice(0, 50),
      logits.map((logit) => 1 / (1 + Math.exp(-logit))),
    ),
  ).toBeLessThan(1e-6);
  expect(leader.stderr).toMatch(/Against their labels: AUC 0.9/);
});

it('writes its files, JSON logs and metrics, none with the token, and changes nothing when run again', async () => {
  const [tables, token] = [writeTables(), 'a-token-that-must-stay-secret'];
  const metricsFile = path.join(scratch(), 'metrics');
  const env = { FEDBRIDGE_TOKEN: token, FL_STATS_URL: `file://${metricsFile}`, APPLICATION_ID: 'churn' };
  const pair = await commandPair(merged(tables, { leader: { ...QUICK, logFormat: 'json' }, logLevel: 'debug' }));
  const ends = await pair.finish({}, { env });
  expect(ends.leader.stdout).toMatch(/^Trained 2 epochs[^]*Validation AUC/);
  for (const line of ends.leader.stderr.trim().split('\n')) {
    expect(JSON.parse(line)).toMatchObject({ role: 'leader', level: expect.any(String), msg: expect.any(String) });
  }
  const metrics = fs.readFileSync(metricsFile, 'utf8');
  for (const role of ROLES) {
    expect(metrics).toMatch(new RegExp(`^trainer.bridge.iterator_step,job=churn,role=${role},rank=0`, 'm'));
    const names = ['checkpoints', 'model.onnx', 'preprocess.json', 'report.html', 'summary.json'];
    expect(fs.readdirSync(tables[role].out)).toEqual(expect.arrayContaining(names));
  }
  const files = () => ROLES.flatMap((role) => filesIn(tables[role].out));
  const written = [metrics, JSON.stringify(ends), ...files().map((file) => fs.readFileSync(file, 'latin1'))];
  expect(written.filter((text) => text.includes(token))).toEqual([]);

  const stamps = () => files().map((file) => [file, fs.statSync(file).mtimeMs]);
  const before = stamps();
  const again = await pair.finish({}, { env: { ...env, FL_STATS_ENABLED: 'false' } });
  expect(again.follower.stderr).toContain('is finished');
  expect((await pair.start('follower', { startTimeout: 0.1 }).exited).code).toBe(0);
  expect(stamps()).toEqual(before);
  expect(fs.readFileSync(metricsFile, 'utf8')).toBe(metrics);
});

it('runs the demo, and shows what the follower adds', async () => {
  expect(readJson(packagePath('package.json')).scripts.demo).toMatch(/dist\/cli\/main.js demo$/);
  const out = scratch();
  const { code, stdout, stderr } = await run(['demo', { out }]);
  expect(code, stderr).toBe(0);
  const [, together, alone] = /AUC ([\d.]+) together, ([\d.]+) for the leader alone/.exec(stdout).map(Number);
  expect(together).toBeGreaterThan(Math.max(alone, 0.96));
  const { valid, baseline } = readJson(out, 'leader', 'summary.json');
  expect(valid.auc).toBeGreaterThan(baseline.auc);
  expect(readJson(out, 'follower', 'summary.json').role).toBe('follower');
});
