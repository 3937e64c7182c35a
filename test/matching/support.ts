import fc from 'fast-check';
import { expect } from 'vitest';
import { PackedIds } from '../../src/data/ids/packed-ids.js';
import { intersect, OT_FEATURE } from '../../src/matching/intersect.js';
import { exchangePair } from '../support/exchange-pair.js';

export const WITH_OT = { features: [OT_FEATURE] };
export const range = (from, to) => Array.from({ length: to - from }, (_, i) => `customer-${from + i}`);

const threadIds = () => process.report.getReport().workers.map(({ header }) => header.threadId);
let earlierThreads = [];
/** Other test files may have left idle threads in this process. */
export const ignoreEarlierThreads = () => void (earlierThreads = threadIds());
export const threadCount = () => threadIds().filter((id) => !earlierThreads.includes(id)).length;

/** One party. Unless the options say otherwise, the peer has only the curve. */
export const runParty = (exchange, role, ids, options, run = intersect) =>
  run(exchange, { role, ids: PackedIds.from(ids), features: [], ...options });

/** What a plain Set finds, in the order of the ids' bytes. */
export function plainIntersection(leaderIds, followerIds) {
  const held = new Set(followerIds);
  const shared = leaderIds.filter((id) => held.has(id)).map((id) => Buffer.from(id));
  return shared.sort(Buffer.compare).map(String);
}

export async function expectIntersection(leaderIds, followerIds, options = {}, pair = exchangePair()) {
  const [leader, follower] = await Promise.all([
    runParty(pair.leader, 'leader', leaderIds, options),
    runParty(pair.follower, 'follower', followerIds, { ...options, onProgress: undefined }),
  ]);
  const expected = JSON.stringify(plainIntersection(leaderIds, followerIds));
  expect(JSON.stringify(Array.from(leader.rows, (row) => leaderIds[row]))).toBe(expected);
  expect(JSON.stringify(Array.from(follower.rows, (row) => followerIds[row]))).toBe(expected);
  expect([leader.peerCount, follower.peerCount]).toEqual([followerIds.length, leaderIds.length]);
  return pair;
}

/** Runs both parties, and gives the error with which `victim` ends. `options` are the victim's own. */
export async function failureOf(victim, pair, settings = {}) {
  const { leaderIds = range(0, 10), followerIds = range(5, 15), features = [], run, ...options } = settings;
  const stop = new AbortController();
  const start = (role, ids) =>
    runParty(pair[role], role, ids, { features, signal: stop.signal, ...(role === victim && options) }, run);
  const runs = { leader: start('leader', leaderIds), follower: start('follower', followerIds) };
  const settled = Promise.allSettled(Object.values(runs));
  const error = await runs[victim].catch((caught) => caught);
  stop.abort();
  await settled;
  expect(threadCount()).toBe(0);
  return error;
}

const resized = (data, length) => data.constructor.from({ length }, (_, i) => data[i % data.length]);
const DAMAGE = fc.oneof(
  fc.nat(40).map((by) => ({ dtype, data }) => {
    const length = Math.max(0, data.length + by - 20);
    return { dtype, shape: [length], data: resized(data, length) };
  }),
  fc.constant((tensor) => ({ ...tensor, shape: [1, ...tensor.shape] })),
  fc.constant(({ shape }) => ({ dtype: 'float32', shape, data: new Float32Array(shape[0]) })),
  fc
    .tuple(fc.nat(), fc.integer())
    .map(([at, value]) => (t) => ({ ...t, data: t.data.with(at % t.data.length, value) })),
  fc.constantFrom(0, 1, -1, 2 ** 31 - 1).map((value) => (t) => ({ ...t, data: t.data.slice().fill(value) })),
);

/** Plays a recorded peer with one message damaged. The party must refuse it, or end with rows that it has. */
export async function fuzzPeer(numRuns, run, lists = { leader: range(0, 1500), follower: range(1000, 1600) }) {
  const recorded = [];
  const pair = exchangePair(
    (from, name, tensor) => void recorded.push({ from, name, tensor: structuredClone(tensor) }),
  );
  await Promise.all(Object.entries(lists).map(([role, ids]) => runParty(pair[role], role, ids, WITH_OT, run)));

  const property = fc.asyncProperty(fc.nat(recorded.length - 1), DAMAGE, async (index, damage) => {
    const victim = recorded[index].from === 'leader' ? 'follower' : 'leader';
    const script = recorded
      .with(index, { ...recorded[index], tensor: damage(recorded[index].tensor) })
      .filter(({ from }) => from !== victim);
    const nothing = async () => {};
    const receive = async (name) => {
      const at = script.findIndex((message) => message.name === name);
      return at < 0
        ? { dtype: 'uint8', shape: [0], data: new Uint8Array() }
        : structuredClone(script.splice(at, 1)[0].tensor);
    };
    const exchange = { start: nothing, send: nothing, commit: nothing, receive };
    const outcome = await runParty(exchange, victim, lists[victim], WITH_OT, run).catch((error) => error);
    if (outcome instanceof Error) expect(outcome.code, outcome.stack).toBe('PROTOCOL_VIOLATION');
    else expect([...(outcome.rows ?? [outcome.shared])].every((n) => n >= 0 && n <= lists[victim].length)).toBe(true);
    expect(threadCount()).toBe(0);
  });
  await fc.assert(property, { seed: 1, numRuns });
}
