// Conversations with Fedlearner's real trainer, played again by a scripted peer.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { exitCodeOf } from '../../src/cli/terminal/exit-codes.js';
import { elementCount } from '../../src/core/tensor.js';
import { lastTensors } from '../../src/fedlearner/ending.js';
import { range } from '../data/support.js';
import { EXCEPTION, Peer, TRANSMIT, commit, recording, start, until } from '../link/transport/fedlearner/peer.js';
import { floats, makeModel, modelPath, noise } from '../onnx/support.js';
import { freePorts } from '../support/ports.js';
import { filesOf, joinOutput, startWorker } from './support.js';

const RECORDED = recording('deployments');
const [JOIN] = RECORDED['join, Fedlearner leading'];
const WORKERS = RECORDED['workers, Fedlearner leading'];
const [WIDE] = RECORDED['wide_n_deep, Fedlearner following'];
const JOINED_IDS = [...new Set(WORKERS.flatMap(({ fedlearner }) => fedlearner.blocks))].filter(Boolean);

const rowsOf = (count) => `x,label\n${'1,0\n'.repeat(count)}`;
const iterationsOf = ({ iterations }) => iterations.flatMap(([count, tensor]) => Array(count).fill(tensor));

function ownOptions(role, cutWidth, unused = {}) {
  const weights = { w: noise([1, cutWidth]), ...unused };
  const [x, cut] = [
    [null, 1],
    [null, cutWidth],
  ];
  if (role === 'follower') {
    const nodes = [['MatMul', ['x', 'w'], 'act1_f']];
    return { role, exclude: ['label'], model: modelPath({ inputs: { x }, outputs: { act1_f: cut }, weights, nodes }) };
  }
  const nodes = [['Gemm', ['act1_f', 'w', 'x'], 'sum', { transB: 1 }]];
  return { role, model: modelPath({ inputs: { x, act1_f: cut }, outputs: { sum: x }, weights, nodes }) };
}

/** Says what one side said, with zeros for the values. Resolves to what fedbridge said, once that has closed. */
async function play(peer, side, { closes = true } = {}) {
  await peer.call('CONNECT');
  for (const [count, id] of side.blocks.entries()) expect(await peer.offer(count, id)).toBe(0);
  const messages = iterationsOf(side).flatMap((described, iterId) => {
    const [name, shape = ''] = described.split(' ');
    const sizes = shape.split('x').map(Number);
    const tensorShape = { dim: sizes.map((size) => ({ size })) };
    const tensor = { dtype: 1, tensorShape, tensorContent: Buffer.alloc(4 * elementCount(sizes)) };
    return [start(iterId), ...(name ? [{ data: { iterId, name, tensor } }] : []), commit(iterId)];
  });
  const stream = peer.open(TRANSMIT);
  stream.send(0, ...messages);
  await until(() => peer.callsOf('CLOSE').length > 0);
  if (closes) await stream.end().then(() => peer.call('CLOSE'));
  const iterations = [];
  for (const { start, data } of peer.messages) {
    if (start) iterations.push('');
    if (data)
      iterations[data.iterId] += `${data.name} ${data.tensor.tensorShape.dim.map(({ size }) => size).join('x')}`;
  }
  return { blocks: peer.blocks.map(({ blockId }) => blockId), iterations };
}

const said = (side) => ({ blocks: side.blocks, iterations: iterationsOf(side) });

test("a leader offers a join's blocks as Fedlearner's did", async () => {
  const peer = await Peer.listen();
  const data = { data: joinOutput(JOINED_IDS, rowsOf(40)), dataSource: 'ds1', batchSize: 16 };
  const dates = { startDate: 20240101000039, endDate: 20240102010039 };
  const leader = startWorker(peer.partyOptions({ ...ownOptions('leader', 128), ...data, ...dates }));
  expect(await play(peer, JOIN.fedbridge)).toEqual(said(JOIN.fedlearner));
  expect(await leader.ended).toMatchObject({ steps: 15 });
});

async function startRanks(role, peers) {
  const shared = {
    ...ownOptions(role, 128),
    ...{ data: joinOutput(JOINED_IDS, rowsOf(40)), dataSource: 'ds1', batchSize: 16 },
    ...{ workers: 2, masterAddr: `127.0.0.1:${await freePorts(1)}`, clusterToken: 'ours' },
  };
  return peers.map((peer, workerRank) => startWorker(peer.partyOptions({ ...shared, workerRank })));
}

test.each([
  [0, 1],
  [1, 0],
])("the partner's worker %i finishes before its worker %i has connected", async (...order) => {
  const peers = [await Peer.listen(), await Peer.listen()];
  const [master, other] = await startRanks('follower', peers);
  for (const rank of order) {
    expect(await play(peers[rank], WORKERS[rank].fedlearner)).toEqual(said(WORKERS[rank].fedbridge));
  }
  expect([await master.ended, await other.ended]).toMatchObject([{ steps: 60, epochs: 3 }, undefined]);
});

test("a lost pair's blocks are given out again, and the pair may come back", async () => {
  const peers = [await Peer.listen(), await Peer.listen()];
  const [master] = await startRanks('leader', peers);
  await peers[1].call('CONNECT');
  await until(() => peers[1].blocks.length === 2 && peers[1].streams.length > 0);
  peers[1].streams[0].reply({ code: EXCEPTION });
  await until(() => master.log().includes('Lost worker 1'));

  const follower = (steps) => ({
    blocks: [],
    iterations: [
      [steps, 'act1_f 16x128'],
      [1, ''],
    ],
  });
  const { blocks } = await play(peers[0], follower(20));
  expect(blocks.toSorted()).toEqual(['', ...JOINED_IDS.toSorted()]);
  // Until the worker has begun a new link, its failed one would answer the restarted partner.
  await until(() => new Set(peers[1].callsOf('CONNECT').map(({ identifier }) => identifier)).size === 2);
  Object.assign(peers[1], { identifier: 'restarted', calls: [], streams: [], blocks: [] });
  expect(await play(peers[1], follower(0))).toEqual({ blocks: [''], iterations: [''] });
  expect(await master.ended).toMatchObject({ steps: 20 });
});

function wideLeader(peer, options) {
  const data = filesOf({ '00.tfrecord': rowsOf(48), '01.tfrecord': rowsOf(48) });
  const own = ownOptions('leader', 64, { slot_emb: noise([512 * 101, 16]) });
  return startWorker(peer.partyOptions({ ...own, data, batchSize: 32, ...options }));
}

test("a leader gives wide_n_deep's follower its last tensor", async () => {
  const peer = await Peer.listen();
  const leader = wideLeader(peer, { sendAtEnd: ['reflux_embedding=slot_emb:512x101x16'] });
  expect(await play(peer, WIDE.fedlearner)).toEqual(said(WIDE.fedbridge));
  expect(await leader.ended).toMatchObject({ steps: 3 });
});

test('a partner that fails after the last step is not taken for a lost one, and the model is kept', async () => {
  const peer = await Peer.listen();
  const leader = wideLeader(peer, {});
  await play(peer, WIDE.fedlearner, { closes: false });
  peer.stop();
  const error = await leader.ended;
  expect([exitCodeOf(error), error.message]).toEqual([1, expect.stringMatching(/after the last step.*--send-at-end/)]);
  expect(fs.existsSync(path.join(leader.out, 'model.onnx'))).toBe(true);
}, 20_000);

test('parameters are stacked in the order of their numbers, and a wrong name or shape is refused', () => {
  const weights = Object.fromEntries([10, 2, 1].map((at) => [`e${at}`, floats([2], [at, -at])]));
  const model = makeModel({ inputs: {}, outputs: {}, weights: { ...weights, b: floats([1], [7]) }, nodes: [] });
  expect(lastTensors(['all=e*', 'b', 'two=e2,e1:4x1'], model)).toEqual({
    all: floats([3, 2], [1, -1, 2, -2, 10, -10]),
    b: floats([1], [7]),
    two: floats([4, 1], [2, -2, 1, -1]),
  });
  const refusals = { 'a=f*': /no float32 parameter/, 'a=e1,b': /different shapes/, 'a=e1:3x1': /do not fill/ };
  for (const [spec, why] of Object.entries(refusals)) expect(() => lastTensors([spec], model)).toThrow(why);
  expect(() =>
    lastTensors(
      range(2).map(() => 'b'),
      model,
    ),
  ).toThrow(/twice/);
});
