import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { expect, test } from 'vitest';
import { generateKeyPair } from '../../src/jobs/keygen.js';
import { trainBoth } from '../jobs/support.js';
import { jobProcessesIn, readLines, serverPair, startServers } from '../server/support.js';
import { expectFailure, readJson, ROLES, run, until } from '../support/cli.js';
import { faultProxy } from '../support/proxy.js';
import { scratch, scratchFile } from '../support/scratch.js';
import { customers, parseCsv, resultOf } from '../support/tables.js';

const TREES = ['train', '--method', 'trees', '--trees'];
const ENDLESS = ['train', '--epochs', 1_000_000];
const statesOf = async (client) => (await client.list()).map(({ state }) => state);
const outputsOf = ({ leader, follower }) => ({ leader: { out: leader.dir }, follower: { out: follower.dir } });
const pidOf = (pair, role, id) => until(() => jobProcessesIn(pair.dirs[role]).find((one) => one.id === id)?.pid);

test('the commands take a job from submission to scores', async () => {
  const pair = await startServers({
    follower: { dataset: { allow: ['match', 'scorecard', 'predict'], ask: ['screen'] } },
  });
  const submit = async (...command) => {
    const { code, stdout, stderr } = await pair.jobs(
      'leader',
      'submit',
      { dataset: 'loans', peerDataset: 'purchases' },
      '--',
      ...command,
    );
    expect(code, stderr).toBe(0);
    return stdout.trim();
  };
  const changes = [];
  const stopListening = await pair.follower.onStateChange((job) => changes.push(job));

  const [matched, screened, unwanted] = [await submit('match'), await submit('screen'), await submit('screen')];
  const refused = await submit('train');
  const trained = await submit('train', '--method', 'scorecard', '--trees', 3);
  const scored = await submit('predict', '--from', trained, '--reasons', 1, '--report', 'scores.html');
  const following = pair.jobs('leader', 'logs', scored, '--follow');
  expect(await pair.jobs('leader', 'wait', matched, trained, scored)).toMatchObject({ code: 0 });
  expect((await following).stdout).toMatch(/Connected to the follower[^]*Scored 200 of 200 rows/);

  await pair.both(screened, 'awaiting-approval');
  expectFailure(await pair.jobs('leader', 'approve', screened), 2, /Only the follower can approve/);
  expectFailure(await pair.jobs('leader', 'wait', screened, '--timeout', 0.1), 138, /within 100 ms/);
  expect((await pair.jobs('follower', 'approve', screened)).code).toBe(0);
  expect((await pair.jobs('follower', 'reject', unwanted)).stdout).toBe(
    `${unwanted}: rejected. The follower rejected it.\n`,
  );
  const ended = await pair.jobs('leader', 'wait', screened, unwanted, refused);
  expect(ended).toMatchObject({
    code: 1,
    stdout: `${screened}: done.\n`,
    stderr: expect.stringMatching(/not allow "network"/),
  });
  await pair.both(screened, 'done');

  const lists = {};
  for (const role of ROLES) lists[role] = JSON.parse((await pair.jobs(role, 'list', '--json')).stdout);
  for (const role of ROLES)
    expect(lists[role].map(({ state }) => state)).toEqual(['done', 'done', 'rejected', 'rejected', 'done', 'done']);
  expect(lists.follower.at(-1).command).toBe(`predict --from ${trained}`);
  const read = (role, at, name) => fs.readFileSync(path.join(lists[role][at].dir, name), 'utf8');
  expect(read('leader', 0, 'shared.csv')).toBe(read('follower', 0, 'shared.csv'));
  expect(parseCsv(read('leader', 1, 'screen.csv'))).toHaveLength(4);
  expect(parseCsv(read('leader', 5, 'scores.csv'))[199]).toHaveProperty('reason1');
  expect(read('leader', 5, 'scores.html')).toContain('<html');
  expect((await pair.jobs('leader', 'show', matched)).stdout).toMatch(/State +done[^]*Traffic[^]*Shared: +200/);
  expect((await run(['status', pair.dirs.leader])).stdout).toMatch(/running, serving/);

  stopListening();
  const seen = changes.filter(({ id }) => id === screened).map(({ state }) => state);
  expect(seen).toEqual(['awaiting-approval', 'queued', 'running', 'done']);
  const audited = pair.audit().filter(({ job }) => job === screened);
  expect(audited).toMatchObject([
    { event: 'request', dataset: 'purchases', command: 'screen' },
    { event: 'decision', decision: 'held for approval', by: 'policy' },
    { event: 'decision', decision: 'approved', by: 'owner' },
    { event: 'start' },
    { event: 'disclosure', rows: 200, queries: 1 },
    { event: 'end', state: 'done' },
  ]);

  expectFailure(await pair.jobs('leader', 'cancel', matched), 2, /has ended already/);
  expectFailure(await pair.jobs('leader', 'show', 'nothing'), 2, /no job "nothing"/);
  expectFailure(await run(['server', pair.flags.leader]), 2, /in use by a running/);
  await expect(pair.submit('predict', '--from', matched)).rejects.toThrow(/trains no model/);
  await expect(pair.leader.wait(refused, { states: ['done'] })).rejects.toMatchObject({ code: 'MISMATCH' });
  expect((await pair.stop('leader', 'SIGTERM')).code).toBe(143);
  expectFailure(await pair.jobs('leader', 'list'), 2, /No job server is running/);
});

test.each(ROLES)('jobs run side by side over one TLS port, which only the %s dials', async (dialler) => {
  const dir = scratch();
  const keys = { leader: await generateKeyPair('bank', dir), follower: await generateKeyPair('shop', dir) };
  let wire = '';
  const proxy = faultProxy({ onData: (chunk) => (wire += chunk.toString('latin1')) });
  const flagsOf = (role, peer) => ({
    server: {
      ...{
        tlsCert: keys[role].certPath,
        tlsKey: keys[role].keyPath,
        tlsCa: keys[peer].certPath,
        token: 'our own token',
      },
      ...(role === dialler ? { listen: undefined, noListen: true } : { peer: undefined }),
    },
  });
  const pair = await startServers({
    proxy,
    leader: flagsOf('leader', 'follower'),
    follower: flagsOf('follower', 'leader'),
  });
  const endless = await pair.submit(...ENDLESS);
  const { leader } = await pair.both(endless, 'running');
  await until(() => fs.existsSync(path.join(leader.dir, 'metrics.jsonl')));

  // A stranger who has seen the job's id in a handshake gets nothing, and disturbs nothing.
  const [host, port] = pair.flags[ROLES.find((role) => role !== dialler)].listen.split(':');
  const stranger = net.connect(port, host).on('error', () => {});
  stranger.end(`fedbridge-job/${endless}\nGET / HTTP/1.1\r\n\r\n`).resume();

  await pair.both(await pair.submit('match'), 'done');
  await pair.follower.cancel(endless);
  expect((await pair.both(endless, 'cancelled')).leader.reason).toBe('The follower cancelled it.');
  expect((await pair.leader.show(endless)).starts).toBe(1);
  expect(wire.length).toBeGreaterThan(100_000);
  expect(wire).not.toMatch(/our own token|purchases|HTTP\/2|customer-/);
  stranger.destroy();
});

test('a job waits until both servers have room, and a refused reservation is released', async () => {
  const statsFile = path.join(scratch(), 'stats');
  const pair = await startServers({
    leader: { policy: { maxJobs: 3, maxMemory: '3GiB' }, server: { statsd: `file://${statsFile}` } },
    follower: { policy: { maxJobs: 3, maxMemory: '3GiB' }, dataset: { memory: '2GiB' } },
  });
  const [first, second, third] = [
    await pair.submit(...ENDLESS),
    await pair.submit(...ENDLESS),
    await pair.submit('match'),
  ];
  await until(async () => /no room/.test((await pair.leader.show(second)).reason));
  for (const role of ROLES) expect(await statesOf(pair[role])).toEqual(['running', 'queued', 'queued']);
  const stats = () => fs.readFileSync(statsFile, 'utf8');
  await until(() => /server\.jobs,\S*state=queued\S*:2\|g/.test(stats()));
  await until(() => /server\.reserved_bytes\S*:(\d+)\|g(?![^]*reserved_bytes)/.exec(stats())?.[1] === String(2 ** 30));

  // With more memory on the follower, its number of jobs is what holds the third back.
  pair.writePolicy('follower', { policy: { maxJobs: 2, maxMemory: '8GiB' }, dataset: { memory: '2GiB' } });
  pair.processes.follower.kill('SIGHUP');
  await pair.both(second, 'running');
  await until(async () => /no room/.test((await pair.leader.show(third)).reason));
  await pair.leader.cancel(first);
  await pair.both(third, 'done');

  fs.writeFileSync(path.join(pair.dirs.follower, 'server.json'), '{');
  pair.processes.follower.kill('SIGHUP');
  await pair.processes.follower.says(/The old policy stays in force/);
  await until(() => /server\.ended,\S*state=cancelled/.test(stats()));
});

test("a job's failure or memory ends only that job, and the peer is told no detail", async () => {
  const pair = await serverPair();
  const data = pair.tables.follower.data;
  const datasets = {
    purchases: { flags: { data }, allow: ['network'] },
    small: { flags: { data }, allow: ['network'], memory: '30MiB' },
    broken: { flags: { data: scratchFile('id,spend\nprivate-id,1\nprivate-id,2\n') }, allow: ['network'] },
  };
  pair.writePolicy('follower', { policy: { datasets } });
  await pair.start();
  const endless = await pair.submit(...ENDLESS);
  const reasonsOn = async (peerDataset) => {
    const { id } = await pair.leader.submit({ dataset: 'loans', peerDataset, command: ENDLESS.map(String) });
    const { leader, follower } = await pair.both(id, 'failed');
    return [leader.reason, follower.reason];
  };
  expect(await reasonsOn('small')).toEqual([
    "The follower's process ended: it needed more memory than its server allows.",
    expect.stringMatching(/over its 30 MiB of memory/),
  ]);
  expect(await reasonsOn('broken')).toEqual([
    "The follower's process ended: its data could not be used.",
    expect.stringMatching(/data\.csv/),
  ]);
  expect(await pair.leader.show(endless)).toMatchObject({ state: 'running', starts: 1 });
});

test.each([
  ['network', { epochs: 400, batchSize: 16 }, ['--epochs', 400, '--batch-size', 16], 500],
  ['trees', { trees: 150 }, ['--trees', 150], 10],
])(
  '%s: through kills of processes and of both servers, a job gives the bytes of a run by hand',
  async (method, options, words, every) => {
    const secretFile = scratchFile('the secret of the follower, in this test');
    const pair = await startServers({ follower: { flags: { 'secret-file': secretFile } } });
    const id = await pair.submit('train', '--method', method, ...words, '--checkpoint-every', every);
    let checkpointStep = 0;
    const afterCheckpoint = () =>
      until(async () => {
        const { status, state } = await pair.follower.show(id).catch(() => ({}));
        if (state !== 'running' || status?.state !== 'running' || !(status.checkpointStep > checkpointStep))
          return false;
        checkpointStep = status.checkpointStep;
        return true;
      });
    const waiting = pair.jobs('leader', 'wait', id);

    await afterCheckpoint();
    process.kill(await pidOf(pair, 'follower', id), 'SIGKILL');
    await afterCheckpoint();
    // A process that is suspended cannot notice that its server has gone, so the next server must end it.
    const suspended = await pidOf(pair, 'leader', id);
    process.kill(suspended, 'SIGSTOP');
    await pair.stop('leader');
    await pair.start('leader');
    expect(jobProcessesIn(pair.dirs.leader).map(({ pid }) => pid)).not.toContain(suspended);
    await afterCheckpoint();
    // As at a reboot of both machines.
    const processes = ROLES.flatMap((role) => jobProcessesIn(pair.dirs[role]));
    const stopping = ROLES.map((role) => pair.stop(role));
    for (const { pid } of processes) process.kill(pid, 'SIGKILL');
    await Promise.all(stopping);
    await pair.start();
    await afterCheckpoint();
    expect((await pair.stop('follower', 'SIGTERM')).code).toBe(143);
    expect(jobProcessesIn(pair.dirs.follower)).toEqual([]);
    await pair.start('follower');

    const ends = await pair.both(id, 'done');
    expect((await waiting).code).toBe(0);
    expect((await pair.leader.show(id)).starts).toBe(5);
    await trainBoth(pair.tables, { method, leader: options, follower: { secretFile } });
    expect(resultOf(outputsOf(ends))).toEqual(resultOf(pair.tables));
  },
);

test('jobs that end while the peer is away get their twins, and a server that lost its jobs fails them', async () => {
  const pair = await serverPair({ follower: { dataset: { allow: [], ask: ['match'] } } });
  await pair.start('leader');
  const [dropped, held, lost] = [await pair.submit('match'), await pair.submit('match'), await pair.submit('match')];
  expect((await pair.leader.show(held)).reason).toBe("The follower's server is not connected.");
  await pair.leader.cancel(dropped);
  await pair.start('follower');
  await pair.both(dropped, 'cancelled');
  await pair.both(lost, 'awaiting-approval');

  await pair.stop('leader');
  await pair.follower.reject(held);
  await pair.stop('follower');
  fs.rmSync(path.join(pair.dirs.follower, 'jobs', lost), { recursive: true });
  await pair.start();
  await pair.both(held, 'rejected');
  expect(await pair.leader.wait(lost)).toMatchObject({
    state: 'failed',
    reason: "The follower's server has no record of it.",
  });
});

test('all jobs on a data set share its cuts and its queries', async () => {
  const follower = { flags: { 'max-cuts': 3, 'max-queries': 16 * 50 + 1 } };
  const pair = await startServers({ rows: customers({ count: 1000 }), follower });
  const together = [
    await pair.submit(...TREES, 15, '--seed', 1),
    await pair.submit(...TREES, 15, '--seed', 2, '--bins', 20),
  ];
  const jobs = [];
  for (const id of together) jobs.push(await pair.both(id, 'done'));
  await pair.stop('follower');
  await pair.start('follower');
  await pair.both(await pair.submit('screen'), 'done');
  expect((await pair.both(await pair.submit(...TREES, 21), 'failed')).leader.reason).toMatch(
    /needs 336 queries.*allows 320/,
  );
  // One that would go on until validation stops improving ends in good order when the queries are spent.
  jobs.push(await pair.both(await pair.submit('train', '--method', 'trees', '--seed', 3), 'done'));
  expect(readJson(jobs[2].leader.dir, 'summary.json').steps).toBe(20);
  expect((await pair.both(await pair.submit('screen'), 'rejected')).leader.reason).toMatch(
    /spent the follower's --max-queries/,
  );
  await pair.both(await pair.submit('match'), 'done');

  // Each run's own ledger shows what really crossed. Its bins are the same in all, so the cuts' numbers compare.
  const sent = jobs.flatMap((job) => readLines(path.join(job.follower.dir, 'disclosures.jsonl')));
  expect(new Set(sent.filter(({ feature }) => feature === 0).map(({ cut }) => cut)).size).toBe(3);
  expect(pair.audit().filter(({ column }) => column === 'spending')).toHaveLength(3);
  for (const { leader } of jobs) expect(readJson(leader.dir, 'summary.json').valid.auc).toBeGreaterThan(0.85);
});

test('a wrong token or policy is reported at the start, and another command at the port does no harm', async () => {
  const pair = await serverPair({ follower: { server: { peer: undefined } } });
  await pair.start('follower');
  const leaderWith = (...args) =>
    run([...args, { ...pair.flags.leader, dir: args[0] === 'server' ? pair.dirs.leader : undefined }]);
  expectFailure(await leaderWith('server', { token: 'another' }), 1, /the tokens differ/);
  expectFailure(await leaderWith('match', { data: pair.tables.leader.data }), 1, /disagree on the command.*has server/);
  expect((await leaderWith('ping')).code).toBe(0);
  pair.writePolicy('leader', { policy: { maxJobs: 'two' } });
  expectFailure(await leaderWith('server'), 2, /server\.json: maxJobs must be/);
  pair.writePolicy('leader');
  await pair.start('leader');
  await pair.both(await pair.submit('match', '--count-only'), 'done');
});
