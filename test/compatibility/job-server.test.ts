// A job server's directory as the second release wrote it, and each server against a peer that says what that release says.
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { SharedPort, answerForJob, askForJob, jobLabel } from '../../src/link/transport/net/shared-port.js';
import { SERVER_MESSAGE } from '../../src/server/queue/messages.js';
import { Budget } from '../../src/server/records/budget.js';
import { readLines, serverPair } from '../server/support.js';
import { ROLES, readJson } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { readScores, roughly, stored } from './format-2.js';
import { scriptedPeer } from './scripted-peer.js';

describe('a stored directory', () => {
  const jobsOf = (role) =>
    fs
      .readdirSync(stored('server', role, 'jobs'))
      .map((id) => readJson(stored('server', role, 'jobs', id, 'job.json')))
      .sort((a, b) => a.number - b.number);

  test('opens with its jobs, resumes the one that was running, and scores with it', async () => {
    const pair = await serverPair();
    for (const role of ROLES) {
      fs.cpSync(stored('server', role), pair.dirs[role], { recursive: true });
      // Git keeps no empty directory.
      for (const { id } of jobsOf(role))
        fs.mkdirSync(path.join(pair.dirs[role], 'jobs', id, 'out'), { recursive: true });
      fs.copyFileSync(stored('data', `train-${role}.csv`), path.join(pair.dirs[role], 'data.csv'));
    }
    await pair.start();
    const [, , , training, scoring] = jobsOf('leader');
    expect(readJson((await pair.both(training.id, 'done')).leader.dir, 'summary.json').link.resumes).toBe(1);
    await pair.follower.approve(scoring.id);
    const { leader } = await pair.both(scoring.id, 'done');
    expect(readScores(path.join(leader.dir, 'scores.csv'))).toEqual(
      roughly(readScores(stored('server', 'scores.csv'))),
    );

    for (const role of ROLES) {
      const states = ['done', 'rejected', 'cancelled', 'done', 'done'];
      const jobs = jobsOf(role).map(({ id, command, dataset, submittedAt }, at) => ({
        id,
        command,
        dataset,
        submittedAt,
        state: states[at],
      }));
      expect(await pair[role].list()).toMatchObject(jobs);
      // Programs read the audit log, so new lines must have the keys that the stored ones have.
      const earlier = readLines(stored('server', role, 'audit.jsonl'));
      const lines = pair.audit(role);
      expect(lines.slice(0, earlier.length)).toEqual(earlier);
      for (const event of ['start', 'end']) {
        const [then, now] = [earlier, lines.slice(earlier.length)].map((some) =>
          some.find((line) => line.event === event),
        );
        expect(Object.keys(now)).toEqual(expect.arrayContaining(Object.keys(then)));
      }
    }
  });

  test('has a budget that still counts', async () => {
    const budget = await Budget.open(stored('server', 'follower', 'datasets', 'purchases', 'budget.jsonl'));
    const limits = { maxCuts: 1, maxQueries: 0 };
    const [[, bins]] = await budget.fixBins([['spend', {}]], limits);
    expect([budget.queries, budget.cutsOf('spend'), budget.cutsOf('plan'), bins]).toMatchInlineSnapshot(`
      [
        12,
        [
          "is above 84, or missing",
          "is above 50.3, or missing",
        ],
        [
          "is "premium"",
        ],
        {
          "binCount": 5,
          "edges": [
            25.4,
            50.3,
            84,
          ],
          "hasRest": true,
          "kind": "ordered",
          "missingBin": 4,
        },
      ]
    `);
  });
});

describe('the messages', () => {
  const HANDSHAKE = { versions: [1], command: 'server', layout: 'file', workers: 1 };
  const reason = expect.any(String);

  async function serverAndPeer(role, settings) {
    const pair = await serverPair({ [role]: { ...settings, server: { peer: undefined } } });
    await pair.start(role);
    const options = { role: ROLES.find((other) => other !== role), peer: pair.flags[role].listen, listen: false };
    // A server may say a job's state again at any time.
    const states = new Set();
    const isRepeat = ({ kind, id, state }) => kind === 'job' && states.size === states.add(`${id} ${state}`).size;
    const peer = await scriptedPeer(options, HANDSHAKE, isRepeat);
    expect(peer.handshake).toMatchObject(HANDSHAKE);
    return { server: pair[role], peer };
  }

  test('of the follower', async () => {
    const settings = { policy: { maxJobs: 1 }, dataset: { allow: ['match'], ask: ['trees'] } };
    const { server, peer } = await serverAndPeer('follower', settings);
    const [first, second, third] = ['1', '2', '3'].map((digit) => digit.repeat(12));
    const request = (id, more) =>
      peer.say({ kind: 'job', id, state: 'queued', request: { dataset: 'purchases', ...more } });

    await request(first, { kind: 'match', countOnly: true });
    await peer.hear({ kind: 'job', id: first, state: 'queued' });
    await request(second, { kind: 'trees' });
    await peer.hear({ kind: 'job', id: second, state: 'awaiting-approval' });
    await server.approve(second);
    await peer.hear({ kind: 'job', id: second, state: 'queued' });
    await request(third, { kind: 'predict', from: second });
    await peer.hear({ kind: 'job', id: third, state: 'rejected', reason });
    expect((await server.list()).map(({ command }) => command)).toEqual([
      'match --count-only',
      'train --method trees',
      `predict --from ${second}`,
    ]);

    await peer.say({ kind: 'reserve', id: first });
    await peer.hear({ kind: 'reserved', id: first });
    await peer.say({ kind: 'reserve', id: second });
    await peer.hear({ kind: 'refused', id: second });
    await peer.say({ kind: 'outcome', id: first, outcome: 'failed', reason: 'Its data is gone.' });
    await peer.hear({ kind: 'outcome', id: first, outcome: 'stopped', reason });
    await peer.hear({ kind: 'job', id: first, state: 'failed' });
    await peer.hear({ kind: 'room' });
    await peer.say({ kind: 'job', id: second, state: 'cancelled', reason: 'The leader cancelled it.' });
    await peer.hear({ kind: 'job', id: second, state: 'cancelled', isAnswer: true });
  });

  test('of the leader', async () => {
    const { server, peer } = await serverAndPeer('leader');
    const { id } = await server.submit({
      dataset: 'loans',
      peerDataset: 'purchases',
      command: ['match', '--count-only'],
    });
    await peer.hear({
      kind: 'job',
      id,
      state: 'queued',
      request: { dataset: 'purchases', kind: 'match', countOnly: true },
    });
    await peer.say({ kind: 'job', id, state: 'queued' });
    await peer.hear({ kind: 'reserve', id });
    await peer.say({ kind: 'refused', id });
    await peer.say({ kind: 'room' });
    await peer.hear({ kind: 'reserve', id });
    await peer.say({ kind: 'reserved', id });
    await peer.say({ kind: 'outcome', id, outcome: 'lost', reason: 'It was killed.' });
    await peer.hear({ kind: 'outcome', id, outcome: 'stopped', reason });
    await peer.hear({ kind: 'reserve', id });
    await server.cancel(id);
    await peer.hear({ kind: 'job', id, state: 'cancelled', reason });
  });

  test('name every kind of job and every outcome', () => {
    const id = '1'.repeat(12);
    const kinds = ['match', 'screen', 'network', 'trees', 'scorecard', 'predict'];
    const messages = [
      ...kinds.map((kind) => ({ kind: 'job', id, state: 'running', request: { dataset: 'a', kind, from: id } })),
      ...['finished', 'failed', 'lost', 'stopped'].map((outcome) => ({ kind: 'outcome', id, outcome, reason: '' })),
    ];
    expect(messages.map((message) => SERVER_MESSAGE.schema.parse(message))).toEqual(messages);
  });
});

test("a job's connection names it in a line, which an empty one answers", async () => {
  const [id, line] = ['0123456789ab', 'fedbridge-job/0123456789ab\n'];
  const openings = [];
  const shared = new SharedPort((jobId, socket, opening) => {
    openings.push([jobId, String(opening)]);
    answerForJob(socket, opening);
    socket.end();
  });
  const address = { host: '127.0.0.1', port: await freePorts() };
  await shared.open(address);
  const sockets = [net.connect(address), net.connect(address)];
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    shared.close();
  });
  sockets[0].write(line);
  expect(String((await once(sockets[0], 'data'))[0])).toBe('\n');
  expect(await askForJob(sockets[1], id)).toBe(true);
  expect(openings).toEqual([
    [id, line],
    [id, line],
  ]);
  // Under TLS, this is the name of a protocol.
  expect(jobLabel(id)).toBe(line.trim());
});
