// Several workers a party, in Fedlearner's protocol.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { ParameterServer, Replica } from '../../src/fedlearner/workers/shared-weights.js';
import { decodeModel } from '../../src/onnx/format/messages.js';
import { floatsOf } from '../../src/onnx/format/tensors.js';
import { range } from '../data/support.js';
import { floats, load, longs, modelPath, trainStep } from '../onnx/support.js';
import { ROLES, until } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { filesOf, startWorker } from './support.js';

const [BLOCKS, ROWS] = [8, 2];

/** Each row has a weight of its own, so the order of the steps makes no difference. */
function modelOf(role, scale = []) {
  const inputs = { x: { dtype: 'int64', shape: [null] }, ...(role === 'leader' && { act: [null, 1] }) };
  const weights = { table: floats([BLOCKS * ROWS, 1], range(BLOCKS * ROWS).fill(0.25)) };
  if (scale.length > 0) weights.scale = floats([1], scale);
  const sent = scale.length > 0 ? ['Mul', ['own', 'scale'], 'act'] : ['Identity', ['own'], 'act'];
  const last = role === 'leader' ? ['Add', ['own', 'act'], 'sum'] : sent;
  return modelPath({
    inputs,
    outputs: { [last[2]]: [null, 1] },
    weights,
    nodes: [['Gather', ['table', 'x'], 'own'], last],
  });
}

/** Resolves to a function that starts one rank of one party. */
async function twoParties(shared = {}) {
  const first = await freePorts(6);
  const blockOf = (block, role) => [
    role === 'leader' ? 'x,label' : 'x',
    ...range(ROWS).map((row) => `${ROWS * block + row}${role === 'leader' ? ',1.5' : ''}`),
  ];
  const [leader, follower] = ROLES.map((role) => ({
    data: filesOf(Object.fromEntries(range(BLOCKS).map((block) => [`${block}.csv`, blockOf(block, role).join('\n')]))),
    model: modelOf(role),
  }));
  return (role, workerRank, own = {}) => {
    const at = ROLES.indexOf(role);
    const [listen, peer, masterAddr] = [2 * at + workerRank, 2 * (1 - at) + workerRank, 4 + at].map(
      (port) => `127.0.0.1:${first + port}`,
    );
    const cluster = { workers: 2, workerRank, masterAddr, clusterToken: role };
    return startWorker({
      role,
      listen,
      peer,
      batchSize: ROWS,
      ...{ leader, follower }[role],
      ...cluster,
      ...shared,
      ...own,
    });
  };
}

const tableIn = ({ out }) => [
  ...floatsOf(decodeModel(fs.readFileSync(path.join(out, 'model.onnx'))).graph.initializers[0]),
];
/** One step of 0.1 on the mean of two squared errors of 1. */
const ONCE_TRAINED = range(BLOCKS * ROWS).map(() => expect.closeTo(0.35, 6));

test('every block is trained on once, into one model, whichever protocol flag the party has', async () => {
  const begin = await twoParties({ shuffle: true });
  const masters = [begin('leader', 0), begin('follower', 0, { protocol: undefined })];
  const others = [begin('leader', 1), begin('follower', 1, { protocol: undefined })];
  for (const master of masters) {
    expect(await master.ended).toMatchObject({ steps: BLOCKS, epochs: 1, rows: { train: BLOCKS * ROWS } });
    expect(tableIn(master)).toEqual(ONCE_TRAINED);
  }
  for (const other of others) expect([await other.ended, fs.readdirSync(other.out)]).toEqual([undefined, []]);
});

test('the run goes without a rank that never meets its peer', async () => {
  const begin = await twoParties({ startTimeoutMs: 2500 });
  const masters = ROLES.map((role) => begin(role, 0));
  const lonely = begin('leader', 1);
  for (const master of masters) {
    expect(await master.ended).toMatchObject({ steps: BLOCKS });
    expect(master.log()).toContain('Rank 1 did not meet its peer');
  }
  expect(await lonely.ended).toBeUndefined();
});

test('a rank with other settings ends the job', async () => {
  const begin = await twoParties();
  const [master, odd] = [begin('leader', 0), begin('leader', 1, { batchSize: 3 })];
  // The follower's rank 1 alone is enough for the leader's to begin.
  begin('follower', 1, { workers: 1 });
  await until(() => master.log().includes('Rank 1 has joined'));
  for (const { ended } of [master, odd]) expect((await ended).message).toContain('differs from rank 0 in --batch-size');
});

test("a replica hears of another's steps, and the optimizer's state is the server's alone", async () => {
  const file = modelOf('follower', [2]);
  const [shared, alone, ...copies] = await Promise.all(
    range(4).map((at) => load(file, { optimizer: at < 2 ? 'adam' : 'sgd' })),
  );
  const server = new ParameterServer(shared);
  const replicas = copies.map((copy, rank) => (copy.setWeights(server.join(rank)), new Replica(copy, 2)));
  const batches = [
    [0, 1],
    [1, 2],
    [3, 3],
    [0, 5],
  ];
  for (const [step, ids] of batches.entries()) {
    const rank = step % 2;
    await trainStep(copies[rank], { x: longs(ids) }, (gradients) => replicas[rank].combine(gradients, 1, 0));
    const { gradients } = replicas[rank];
    replicas[rank].adopt(await server.apply(rank, gradients));
    expect(copies[rank].weights()).toEqual(shared.weights());
    if (step > 0) continue;
    await trainStep(alone, { x: longs(ids) });
    expect(shared.weights()).toEqual(alone.weights());
  }
  expect(copies[0].weights()).not.toEqual(shared.weights());
});
