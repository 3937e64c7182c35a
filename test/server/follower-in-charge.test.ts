// A follower's server, and a leader that says whatever it likes.
import fs from 'node:fs';
import path from 'node:path';
import * as z from 'zod';
import { expect, onTestFinished, test } from 'vitest';
import { Bridge } from '../../src/index.js';
import { shakeHands } from '../../src/protocol/handshake.js';
import { MessageStream } from '../../src/protocol/message-stream.js';
import { defineMessage } from '../../src/protocol/messages.js';
import { until } from '../support/cli.js';
import { serverPair } from './support.js';

async function connectAsLeader(pair) {
  const bridge = await Bridge.connect({ role: 'leader', peer: pair.flags.follower.listen, listen: false });
  onTestFinished(() => bridge.close().catch(() => {}));
  const own = { role: 'leader', command: 'server', layout: 'file', workers: 1 };
  await shakeHands(bridge, own, defineMessage('handshake', {}), {});
  const heard = [];
  const stream = new MessageStream(bridge, { name: 'any', schema: z.any() }, (message) => void heard.push(message));
  const ask = async (message) => {
    heard.length = 0;
    stream.send(message);
    return until(() => heard.find(({ id }) => id === message.id));
  };
  return { stream, ask };
}

test('the leader can name a data set and a kind of job, and nothing else', async () => {
  const pair = await serverPair({
    follower: { policy: { keepJobs: 1 }, dataset: { allow: ['predict'], ask: ['match', 'screen'] } },
  });
  await pair.start('follower');
  const { stream, ask } = await connectAsLeader(pair);
  const idOf = (number) => String(number).padStart(12, '0');
  const request = (number, more) =>
    ask({ kind: 'job', id: idOf(number), state: 'queued', request: { dataset: 'purchases', kind: 'match', ...more } });

  const flags = { options: { data: '/etc/passwd', minOverlap: 0 }, flags: { 'max-cuts': 0 }, isApproved: true };
  expect(await request(1, flags)).toEqual({ kind: 'job', id: idOf(1), state: 'awaiting-approval' });
  const stored = fs.readFileSync(path.join(pair.dirs.follower, 'jobs', idOf(1), 'job.json'), 'utf8');
  expect(stored).not.toMatch(/passwd|max-cuts|isApproved/);
  expect(await ask({ kind: 'reserve', id: idOf(1) })).toEqual({ kind: 'refused', id: idOf(1) });
  // Nor can it change a request, or make a job done that never ran.
  stream.send({ kind: 'job', id: idOf(1), state: 'running', request: { dataset: 'purchases', kind: 'predict' } });
  expect(await ask({ kind: 'job', id: idOf(1), state: 'done' })).toMatchObject({ state: 'failed', isAnswer: true });

  for (const [number, more, reason] of [
    [2, { kind: 'trees' }, 'does not allow "trees" on a data set named "purchases"'],
    [3, { dataset: '../purchases' }, 'does not allow "match" on a data set named "../purchases"'],
    [4, { dataset: '__proto__' }, 'does not allow "match"'],
    [5, { kind: 'predict' }, 'must name the job'],
    [6, { kind: 'predict', from: idOf(2) }, `no model from the job ${idOf(2)}`],
    // It would be shown to whoever approves the job as one that only counts.
    [7, { kind: 'screen', countOnly: true }, 'Only a match can be --count-only'],
  ]) {
    expect(await request(number, more)).toMatchObject({ state: 'rejected', reason: expect.stringContaining(reason) });
    expect(await ask({ kind: 'reserve', id: idOf(number) })).toMatchObject({ id: idOf(number) });
  }
  const decisions = pair.audit().filter(({ event }) => event === 'decision');
  expect(decisions.map(({ decision }) => decision)).toEqual(['held for approval', ...Array(6).fill('rejected')]);
  expect(pair.audit().filter(({ event }) => event === 'start')).toEqual([]);

  // Once the leader has confirmed their ends, only the newest is kept.
  for (const number of [2, 3, 4, 5, 6, 7]) await ask({ kind: 'job', id: idOf(number), state: 'rejected' });
  await until(() => fs.readdirSync(path.join(pair.dirs.follower, 'jobs')).join() === idOf(7));

  stream.send({ kind: 'job', id: '../../outside', state: 'queued', request: { dataset: 'purchases', kind: 'match' } });
  await expect(stream.ended).rejects.toThrow(/malformed job server's message/);
  expect(await pair.follower.list()).toMatchObject([{ id: idOf(7), state: 'rejected' }]);
});
