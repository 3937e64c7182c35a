// Trains, resumes and predicts against a real build of each release, with the release in either role.
import fs from 'node:fs';
import path from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { clientOf, followerRow, leaderRow, lookupService } from '../jobs/serve/support.js';
import { PROGRAM, ROLES, commandPair, endsOf, expectDone, metricsOf, readJson, until } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { faultProxy } from '../support/proxy.js';
import { fixture, scratch, scratchFile } from '../support/scratch.js';
import { customers, merged, parseCsv, writeTables } from '../support/tables.js';
import { buildRelease } from './build-release.js';

/** Each release adds its commit here. */
const RELEASES = ['db54013'];
const BUILD_LIMIT_MS = 900_000;
const MIXED = [
  { leader: 'release', follower: 'checkout' },
  { leader: 'checkout', follower: 'release' },
];
const both = (version) => ({ leader: version, follower: version });
const byRole = (make) => Object.fromEntries(ROLES.map((role) => [role, make(role)]));

/** A new run on the bundled example, matched by id. */
const exampleRun = () =>
  merged(
    byRole((role) => ({ data: packagePath(`models/${role}.csv`), out: scratch() })),
    { leader: { epochs: 10, batchSize: 32, checkpointEvery: 5 } },
  );
const lossesOf = (run) => metricsOf(run.leader.out).map(({ loss }) => loss);
const expectClose = (values, expected) => expect(values).toEqual(expected.map((value) => expect.closeTo(value, 4)));

describe.each(RELEASES)('beside release %s', (commit) => {
  const programs = { checkout: PROGRAM };
  beforeAll(() => void (programs.release = buildRelease(commit)), BUILD_LIMIT_MS);

  const startBoth = (pair, versions) => byRole((role) => pair.start(role, {}, { program: programs[versions[role]] }));
  const finish = async (flags, versions) => expectDone(await endsOf(startBoth(await commandPair(flags), versions)));

  async function predictions(run, versions) {
    const flags = byRole((role) => ({ from: run[role].out, data: run[role].data }));
    return parseCsv((await finish({ command: 'predict', ...flags }, versions)).leader.stdout);
  }

  async function expectSamePredictions(run, versions, expected) {
    const rows = await predictions(run, versions);
    const split = (all) => [all.map((row) => ({ ...row, score: 0 })), all.map(({ score }) => Number(score))];
    const [[labels, scores], [expectedLabels, expectedScores]] = [split(rows), split(expected)];
    expect(labels).toEqual(expectedLabels);
    expectClose(scores, expectedScores);
  }

  /** Starts a run over a slow link, and returns once it has taken some checkpoints. */
  async function startSlowly(run, versions) {
    const proxy = faultProxy({ rttMs: 50 });
    const pair = await commandPair({ ...run, proxy });
    const parties = startBoth(pair, versions);
    await until(() => lossesOf(run).length > 17);
    return { proxy, pair, parties };
  }

  test.each(MIXED)('a $leader leader and a $follower follower follow PyTorch', async (versions) => {
    const { epochs, batchSize, runs } = readJson(fixture('parity', 'expected.json'));
    const run = merged(
      byRole((role) => ({
        data: fixture('parity', `${role}.csv`),
        model: fixture('parity', `${role}.onnx`),
        out: scratch(),
      })),
      { preprocess: 'none', align: 'ordered' },
      { leader: { epochs, batchSize, lr: runs.adam.optimizer.lr, noShuffle: true, validFraction: 0 } },
    );
    await finish(run, versions);
    expectClose(lossesOf(run), runs.adam.losses);
  });

  test.each(MIXED)('a $leader leader and a $follower follower match, train and predict', async (versions) => {
    const run = exampleRun();
    await finish(run, versions);
    const { rows, valid } = readJson(run.leader.out, 'summary.json');
    expect(rows.shared).toBe(540);
    expect(valid.auc).toBeGreaterThan(0.96);
    await expectSamePredictions(run, both('checkout'), await predictions(run, versions));
  });

  test('a follower of the release makes --test-column fail by name', async () => {
    const [header, ...lines] = fs.readFileSync(packagePath('models/leader.csv'), 'utf8').trimEnd().split('\n');
    const data = scratchFile([`${header},latest`, ...lines.map((line, at) => `${line},${at % 5 === 0}`)].join('\n'));
    const pair = await commandPair(merged(exampleRun(), { leader: { data, testColumn: 'latest' } }));
    const ends = await endsOf(startBoth(pair, { leader: 'checkout', follower: 'release' }));
    for (const role of ROLES)
      expect(ends[role]).toMatchObject({ code: 1, stderr: expect.stringContaining('too old for --test-column') });
  });

  test('every export is kept, with all that its prototype had', async () => {
    const [released, current] = await Promise.all(
      [programs.release, PROGRAM].map((program) => import(path.join(program, '..', '..', 'index.js'))),
    );
    const names = (module) =>
      Object.entries(module).flatMap(([name, { prototype = {} }]) => [
        name,
        ...Object.getOwnPropertyNames(prototype).map((member) => `${name}.${member}`),
      ]);
    expect(names(current)).toEqual(expect.arrayContaining(names(released)));
  });

  test('a run that the release finished gives the same predictions, whichever party upgrades', async () => {
    const run = exampleRun();
    await finish(run, both('release'));
    const expected = await predictions(run, both('release'));
    expect(expected.length).toBeGreaterThanOrEqual(540);
    for (const versions of [...MIXED, both('checkout')]) await expectSamePredictions(run, versions, expected);
  });

  test.each(MIXED)(
    'a $leader leader and a $follower follower serve, and the checkout does so on live rows',
    async (versions) => {
      const run = merged(writeTables(), { leader: { epochs: 2 } });
      await finish(run, both('release'));
      const expected = (await predictions(run, both('release'))).map(({ score }) => Number(score));
      const isDown = (ids, response) => ids.length === 1 && response.writeHead(500).end();
      const [port, service] = [await freePorts(1), await lookupService(customers().map(followerRow), isDown)];
      const live = { leader: {}, follower: { lookupUrl: service.url } };
      const own = (role) => ({
        from: run[role].out,
        ...(versions[role] === 'checkout' ? live[role] : { data: run[role].data }),
      });
      const pair = await commandPair({
        command: 'serve',
        leader: { ...own('leader'), http: port },
        follower: own('follower'),
      });
      const parties = startBoth(pair, versions);
      const { send, healthIs } = clientOf(port);
      const ask = (rows) =>
        send(versions.leader === 'checkout' ? { rows: rows.map(leaderRow) } : { ids: rows.map(({ id }) => id) });
      const expectScores = async () => {
        await healthIs(200);
        expectClose(
          (await ask(customers())).body.predictions.map(({ score }) => score),
          expected,
        );
      };
      await expectScores();
      expect((await ask(customers().slice(0, 1))).status).toBe(versions.follower === 'checkout' ? 503 : 200);
      await expectScores();
      for (const role of ROLES) {
        parties[role].kill('SIGTERM');
        expect((await parties[role].exited).code).toBe(143);
        const restarted = pair.start(role, {}, { program: programs[versions[role]] });
        await restarted.says(/Connected/);
        await expectScores();
      }
    },
  );

  test('a run in which the release was killed ends the same, whichever party upgrades', async () => {
    const killed = exampleRun();
    const { parties } = await startSlowly(killed, both('release'));
    for (const role of ROLES) parties[role].kill();
    await endsOf(parties);

    const losses = [];
    for (const versions of [both('release'), ...MIXED, both('checkout')]) {
      const run = exampleRun();
      // The killed process left its control socket behind, which cannot be copied.
      const filter = (file) => !fs.statSync(file).isSocket();
      for (const role of ROLES) fs.cpSync(killed[role].out, run[role].out, { recursive: true, filter });
      await finish(run, versions);
      expect(readJson(run.leader.out, 'summary.json').link.resumes).toBe(1);
      losses.push(lossesOf(run));
    }
    expect(losses[0]).toHaveLength(140);
    for (const resumed of losses.slice(1)) expectClose(resumed, losses[0]);
  });

  test.each(MIXED)('trees are refused by name on both sides: %j', async (versions) => {
    const ours = ROLES.find((role) => versions[role] === 'checkout');
    const ends = await endsOf(
      startBoth(
        await commandPair({ ...byRole(() => ({ out: scratch() })), [ours]: { out: scratch(), method: 'trees' } }),
        versions,
      ),
    );
    for (const role of ROLES)
      expect(ends[role]).toMatchObject({ code: 1, stderr: expect.stringMatching(/--method trees/) });
  });

  test('a run of the release goes on with a column that has since become another kind', async () => {
    const rows = customers().map((row, at) => ({ ...row, subscription: `${at % 4} days 12:00:00` }));
    const [calm, run] = [writeTables(rows), writeTables(rows)];
    await finish({ ...calm, epochs: 4 }, both('release'));
    await finish({ ...run, epochs: 2 }, both('release'));
    await finish({ ...run, epochs: 4 }, both('checkout'));
    expectClose(lossesOf(run), lossesOf(calm));
  });

  test.each(ROLES)('the %s upgrades in the middle of a run, while the release waits for it', async (role) => {
    const [calm, run] = [exampleRun(), exampleRun()];
    await finish(calm, both('release'));
    const { proxy, pair, parties } = await startSlowly(run, both('release'));
    parties[role].kill('SIGTERM');
    expect((await parties[role].exited).code).toBe(143);
    proxy.rttMs = 0;
    expectDone(await endsOf({ ...parties, [role]: pair.start(role) }));
    expect(readJson(run.leader.out, 'summary.json').link.resumes).toBe(1);
    expectClose(lossesOf(run), lossesOf(calm));
  });
});
