import { expect, onTestFinished, test, vi } from 'vitest';
import { Inbox } from '../../../src/link/channel/inbox.js';
import { Outbox } from '../../../src/link/channel/outbox.js';
import { expectSeedsToPass, simulateSeeds } from './simulation/seeds.js';
import { simulate } from './simulation/simulate.js';

function describeFrame({ acked, released, firstSeq, parts, ackNow, call, reply, failure }) {
  const describePart = ({ kind, iteration, name }, index) => `#${firstSeq + index} ${kind} ${iteration} ${name ?? ''}`;
  const words = [
    `acked ${acked}, released ${released}`,
    ...parts.map((part, index) => describePart(part, index).trim()),
    ackNow && 'ack now',
    reply && `reply ${reply.id} code ${reply.code}`,
    call && `call ${call.id} ${call.type}`,
    failure && `failure ${failure.code}`,
  ];
  return words.filter(Boolean).join('; ');
}

async function transcriptOf(seed, changes) {
  const lines = [];
  await simulate(seed, changes, (atMs, what, frame) =>
    lines.push(`${String(atMs).padStart(4)} ms ${what}${frame ? `: ${describeFrame(frame)}` : ''}\n`),
  );
  return lines.join('');
}

// test/soak/ runs many more seeds.
test('every seed delivers once and in order, within its bounds, and finishes', () => expectSeedsToPass(0, 200));

test('a seed always runs the same way', async () => {
  for (let seed = 0; seed < 20; seed++) expect(await transcriptOf(seed)).toBe(await transcriptOf(seed));
});

test('it fails, and names the seed, when the duplicate check is broken', async () => {
  const { handleParts } = Inbox.prototype;
  const spy = vi.spyOn(Inbox.prototype, 'handleParts').mockImplementation(function (_firstSeq, parts) {
    return handleParts.call(this, this.received, parts);
  });
  onTestFinished(() => spy.mockRestore());
  await expect(simulateSeeds(0, 200)).rejects.toThrow(/^Seed \d+ failed .* came in place of/);
});

test('it fails when nothing is sent again', async () => {
  const spy = vi.spyOn(Outbox.prototype, 'rewind').mockImplementation(() => {});
  onTestFinished(() => spy.mockRestore());
  await expect(simulateSeeds(0, 200)).rejects.toThrow(/^Seed \d+ failed .*(was skipped|nothing moves)/);
});

test('a conversation through a cut reads as recorded', async () => {
  const party = {
    heartbeatTimeoutMs: 4000,
    streamQueueSize: 1024,
    maxBufferedBytes: 2 ** 26,
    startsAfterMs: 0,
    closesAfterMs: 0,
    longestStepMs: 0,
    sends: [[40], [40]],
  };
  const network = { longestDelayMs: 1, framesInFlight: 16, faultChance: 1, faultsFromMs: 5, healAtMs: 6 };
  const changes = { leader: party, follower: party, diallers: ['follower'], readsFreely: false, network, crash: null };
  await expect(await transcriptOf(0, changes)).toMatchFileSnapshot('__snapshots__/conversation.txt');
});
