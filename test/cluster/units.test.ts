import { expect, test } from 'vitest';
import { UnitQueue } from '../../src/cluster/units.js';
import { FedbridgeError } from '../../src/core/errors.js';

const lost = () => Promise.reject(new FedbridgeError('PEER_LOST', 'gone'));
const turn = () => new Promise(setImmediate);

async function all(results) {
  const taken = [];
  for await (const result of results) taken.push(result);
  return taken;
}

function queueOf(ids, window = 4) {
  const seen = {};
  return Object.assign(seen, { queue: new UnitQueue(ids, window, (counts) => (seen.counts = counts)) });
}

test("a lost worker's unit goes to another, and results keep their order", async () => {
  const state = queueOf(['a', 'b', 'c']);
  const results = all(state.queue.results());
  const dying = state.queue.serve(() => turn().then(lost));
  const steady = state.queue.serve(async (id) => id.toUpperCase());
  await expect(dying).rejects.toThrow('gone');
  await steady;
  expect(await results).toEqual(['A', 'B', 'C']);
  expect(state.counts).toEqual({ pending: 0, running: 0, done: 3, failed: 0, cancelled: 0 });
});

test('a unit that loses three workers fails, and the rest are cancelled', async () => {
  const state = queueOf(['a', 'b']);
  for (let worker = 0; worker < 3; worker++) await expect(state.queue.serve(lost)).rejects.toThrow('gone');
  await expect(all(state.queue.results())).rejects.toThrow('The block "a" lost its worker 3 times');
  expect(state.counts).toEqual({ pending: 0, running: 0, done: 0, failed: 1, cancelled: 1 });
});

test('work stays within the window of the oldest result not yet taken', async () => {
  const state = queueOf(['a', 'b', 'c', 'd'], 2);
  const serving = state.queue.serve(async (id) => id);
  await turn();
  expect(state.counts).toMatchObject({ done: 2, pending: 2 });
  expect(await all(state.queue.results())).toEqual(['a', 'b', 'c', 'd']);
  await serving;
});
