import { setImmediate } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Inbox } from '../../../src/link/channel/inbox.js';
import { Outbox } from '../../../src/link/channel/outbox.js';
import { simulate } from './simulation/simulate.js';

// SIMULATION_SEEDS=100000 runs more, and SIMULATION_FIRST_SEED=N with SIMULATION_SEEDS=1 repeats one.
const SEEDS = Number(process.env.SIMULATION_SEEDS ?? 2000);
const FIRST_SEED = Number(process.env.SIMULATION_FIRST_SEED ?? 0);

async function simulateSeeds(firstSeed, count) {
  const totals = { reconnects: 0, resends: 0, duplicates: 0, restarts: 0 };
  for (let seed = firstSeed; seed < firstSeed + count; seed++) {
    const { lives } = await simulate(seed);
    for (const { driver, hello } of lives.values()) {
      for (const name of ['reconnects', 'resends', 'duplicates']) totals[name] += driver.state()[name];
      if (hello.expectedRunKey) totals.restarts++;
    }
    if (seed % 100 === 0) await setImmediate();
  }
  return totals;
}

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

test('every seed delivers once and in order, within its bounds, and finishes', { timeout: 3_600_000 }, async () => {
  const totals = await simulateSeeds(FIRST_SEED, SEEDS);
  // The faults must have bitten.
  for (const count of Object.values(totals)) expect(count).toBeGreaterThanOrEqual(Math.floor(SEEDS / 50));
});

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
