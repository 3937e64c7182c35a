// Training in Fedlearner's protocol, through the real command line.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { checkFedlearnerOptions } from '../../src/fedlearner/options.js';
import { fitBinding } from '../../src/fedlearner/binding.js';
import { FedlearnerRun } from '../../src/fedlearner/run.js';
import { silentLogger } from '../../src/core/logger.js';
import { readParty } from '../../src/jobs/train/setup.js';
import { readNetworkInputs } from '../../src/methods/network/inputs.js';
import { decodeModel } from '../../src/onnx/format/messages.js';
import { floats, modelPath, readJson } from '../onnx/support.js';
import { freePorts } from '../support/ports.js';
import { fixture, scratch, scratchFile } from '../support/scratch.js';
import { EXCEPTION, Peer, TRANSMIT, commit, describeMessage, start, until } from '../link/transport/fedlearner/peer.js';
import { Replay } from '../link/transport/fedlearner/replay.js';

const BLOCKS = fixture('blocks');
const COLUMN = [null, 1];

/** The recorded run's models: the follower sends x * w, and the leader predicts x * w + act1_f, where y is 2x. */
function modelOf(role) {
  const weights = { w: floats([1, 1], [0.5]) };
  if (role === 'follower') {
    return modelPath({
      inputs: { x: COLUMN },
      outputs: { act1_f: COLUMN },
      weights,
      nodes: [['MatMul', ['x', 'w'], 'act1_f']],
    });
  }
  const nodes = [
    ['MatMul', ['x', 'w'], 'own'],
    ['Add', ['own', 'act1_f'], 'sum'],
  ];
  return modelPath({ inputs: { x: COLUMN, act1_f: COLUMN }, outputs: { sum: COLUMN }, weights, nodes });
}

/** What those models come to, worked out here. Both weights stay equal. */
function expectedWeight(batches, weight = 0.5) {
  const mean = (xs, of) => xs.reduce((sum, x) => sum + of(x), 0) / xs.length;
  return batches.reduce((w, xs) => w - 0.01 * mean(xs, (x) => 2 * (2 * w - 2) * x * x), weight);
}

const valuesOf = (bytes) => [...new Float32Array(new Uint8Array(bytes).buffer)];
const weightIn = (dir) =>
  valuesOf(decodeModel(fs.readFileSync(path.join(dir, 'model.onnx'))).graph.initializers[0].rawData)[0];
const summaryIn = (dir) => readJson(path.join(dir, 'summary.json'));

/** A flag that is undefined is left out. */
async function fedbridge(flags, env = {}) {
  const words = Object.entries(flags).flatMap(([name, value]) =>
    value === undefined ? [] : [`--${name}`, ...(value === true ? [] : [`${value}`])],
  );
  const child = spawn(process.execPath, [packagePath('dist/cli/main.js'), ...words], {
    env: { ...process.env, ...env },
  });
  onTestFinished(() => child.kill('SIGKILL'));
  let log = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (log += text));
  const [code] = await once(child, 'close');
  return { code, log };
}

function flagsOf(role, { partyPort, port }, flags = {}) {
  return {
    role,
    'local-addr': `0.0.0.0:${partyPort}`,
    'peer-addr': `127.0.0.1:${port}`,
    'data-path': BLOCKS,
    'checkpoint-path': scratch(),
    model: modelOf(role),
    'batch-size': 4,
    optimizer: 'sgd',
    lr: 0.01,
    ...(role === 'leader' && { 'label-column': 'y', loss: 'mse' }),
    ...flags,
  };
}

async function runPair({ leader, follower, ...shared }) {
  const first = await freePorts(2);
  const run = async (role, ports, own) => {
    const flags = flagsOf(role, ports, { protocol: 'fedlearner', ...shared, ...own });
    return { ...(await fedbridge(flags)), dir: flags['checkpoint-path'] };
  };
  return Promise.all([
    run('leader', { partyPort: first, port: first + 1 }, leader),
    run('follower', { partyPort: first + 1, port: first }, follower),
  ]);
}

/** A directory with the given fixture block, or an empty file, under each name. */
function blocksOf(numbers) {
  const dir = scratch();
  for (const [name, number] of Object.entries(numbers)) {
    fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true });
    fs.writeFileSync(
      path.join(dir, name),
      number === null ? '' : fs.readFileSync(path.join(BLOCKS, `0${number}.tfrecord`)),
    );
  }
  return dir;
}

const succeeded = expect.objectContaining({ code: 0 });

describe('the recorded training run', () => {
  it.each(['leader', 'follower'])('yields its activations and gradients with us as the %s', async (role) => {
    const replay = await Replay.listen('transcript-training', role);
    const gateway = { EGRESS_URL: `127.0.0.1:${replay.peer.port}`, EGRESS_HOST: 'egress', EGRESS_DOMAIN: 'example' };
    const flags = flagsOf(role, replay.peer, {
      'peer-addr': 'partner',
      'application-id': 'demo',
      'verify-example-ids': true,
      'send-at-end': role === 'leader' ? 'final=w' : undefined,
    });
    const [, result] = await Promise.all([replay.play(), fedbridge(flags, gateway)]);
    expect(result).toEqual({ code: 0, log: expect.stringContaining("speaks only Fedlearner's protocol") });
    expect(replay.peer.calls[0].headers).toMatchObject({ ':authority': 'egress', 'x-host': 'partner.example' });

    const { expected } = replay;
    expect(replay.sent.map(({ name }) => name)).toEqual(expected.map(({ name }) => name));
    for (const [at, { name, message }] of replay.sent.entries()) {
      const recorded = expected[at].message;
      if (name.includes('act1_f')) {
        const { tensorContent, dtype, tensorShape } = message.data.tensor;
        expect({ dtype, tensorShape }).toEqual({ dtype: 1, tensorShape: recorded.data.tensor.tensorShape });
        expect(valuesOf(tensorContent)).toEqual(
          valuesOf(recorded.data.tensor.tensorContent).map((value) => expect.closeTo(value, 5)),
        );
      } else if (name === 'data 2 final') {
        expect(valuesOf(message.data.tensor.tensorContent)).toEqual([expect.closeTo(1.1118, 5)]);
      } else expect(replay.sent[at].payloadHex).toBe(expected[at].payloadHex);
    }
    expect(weightIn(flags['checkpoint-path'])).toBeCloseTo(1.1118, 5);
  });
});

describe('two of our processes', () => {
  it('train across blocks and epochs, leaving out refused blocks and the short batch, and then evaluate', async () => {
    const both = { 'part-0': 0, 'part-2': null, 'z/part-0': 1, notes: 0 };
    const exportPath = path.join(scratch(), 'exported');
    const shared = { 'batch-size': 3, 'data-path-wildcard': '*/part-*', 'verify-example-ids': true };
    const [leader, follower] = await runPair({
      ...shared,
      leader: { 'data-path': blocksOf({ ...both, 'part-1': 1 }), 'epoch-num': 2, 'export-path': exportPath },
      follower: { 'data-path': blocksOf(both) },
    });
    expect([leader, follower]).toEqual([succeeded, succeeded]);
    expect(leader.log).toContain('refused the block "./part-1"');
    expect(follower.log).toContain('Refused the block "./part-1"');
    const weight = expectedWeight([
      [0, 1, 2],
      [3, 4, 5],
      [6, 7, 8],
      [9, 0, 1],
      [2, 3, 4],
      [5, 6, 7],
    ]);
    for (const dir of [leader.dir, follower.dir, exportPath]) {
      expect(weightIn(dir)).toBeCloseTo(weight, 5);
      expect(summaryIn(dir)).toMatchObject({ steps: 6, epochs: 2, link: { protocol: 'fedlearner' } });
    }

    const unused = path.join(scratch(), 'exported');
    const evaluated = await runPair({
      mode: 'eval',
      optimizer: undefined,
      leader: { 'checkpoint-path': leader.dir, 'export-path': unused },
      follower: { 'checkpoint-path': follower.dir },
    });
    expect(evaluated).toEqual([succeeded, succeeded]);
    expect(evaluated[0].log).toContain('The ids go unverified');
    const loss = ((2 * weight - 2) ** 2 * 140) / 8; // The squares of 0 to 7 add up to 140.
    expect(summaryIn(leader.dir)).toMatchObject({
      steps: 2,
      rows: { valid: 8 },
      bytes: { sent: 0 },
      valid: { loss: expect.closeTo(loss, 5) },
    });
    expect([weightIn(follower.dir), fs.existsSync(unused)]).toEqual([expect.closeTo(weight, 5), false]);
  });

  it('keep the scaling that the weights were trained with, and refuse flags that do not fit the checkpoint', async () => {
    const rows = (...xs) => scratchFile(`id,x,y\n${xs.map((x) => `${x},${x},${2 * x}\n`).join('')}`);
    const files = { 'data-path': undefined, align: 'ordered', 'batch-size': 2 };
    const [leader, follower] = await runPair({ ...files, data: rows(1, 2, 3, 4), preprocess: 'auto' });
    const dirs = { leader: { 'checkpoint-path': leader.dir }, follower: { 'checkpoint-path': follower.dir } };
    const wirings = () => [leader, follower].map(({ dir }) => readJson(path.join(dir, 'preprocess.json')));
    const trained = wirings();
    expect(await runPair({ ...files, ...dirs, data: rows(50, 70), mode: 'eval' })).toEqual([succeeded, succeeded]);
    expect(wirings()).toEqual(trained);

    const misfits = {
      ...files,
      data: rows(1, 2),
      leader: { ...dirs.leader, preprocess: 'none' },
      follower: { ...dirs.follower, categorical: 'x' },
    };
    expect(await runPair(misfits)).toMatchObject([
      { code: 2, log: expect.stringContaining('another --preprocess') },
      { code: 2, log: expect.stringContaining('"x"') },
    ]);
  });

  it('both stop at once when the example ids differ', async () => {
    const swapped = blocksOf({ '00.tfrecord': 1, '01.tfrecord': 0 });
    expect(await runPair({ 'verify-example-ids': true, follower: { 'data-path': swapped } })).toMatchObject([
      { code: 138, log: expect.stringContaining('it has failed') },
      { code: 1, log: expect.stringContaining('example ids differ at step 1') },
    ]);
  });
});

describe('a leader that loses its peer', () => {
  /** Plays a follower that sends this many batches of five. */
  async function follow(peer, batchCount) {
    const tensor = { dtype: 1, tensorShape: { dim: [{ size: 5 }, { size: 1 }] }, tensorContent: Buffer.alloc(20) };
    const batches = Array.from({ length: batchCount }, (_, iterId) => [
      start(iterId),
      { data: { iterId, name: 'act1_f', tensor } },
      commit(iterId),
    ]);
    await peer.call('CONNECT');
    peer.open(TRANSMIT).send(0, ...batches.flat());
    await until(() => peer.messages.map(describeMessage).includes(`start ${batchCount}`));
  }

  it('exits 138, and goes on from the block of its checkpoint', async () => {
    const settings = {
      protocol: 'fedlearner',
      'checkpoint-path': scratch(),
      'batch-size': 5,
      'epoch-num': 2,
      'save-checkpoint-steps': 2,
    };
    const [first, second] = [await Peer.listen(), await Peer.listen()];
    const lost = fedbridge(flagsOf('leader', first, settings));
    await follow(first, 3);
    first.streams[0].reply({ code: EXCEPTION });
    expect((await lost).code).toBe(138);

    const resumed = fedbridge(flagsOf('leader', second, settings));
    await follow(second, 3);
    await second.call('CLOSE');
    expect(await resumed).toEqual(succeeded);
    expect(second.blocks.map(({ count, blockId }) => `${count} ${blockId}`)).toEqual([
      '0 ./01.tfrecord',
      '1 ./00.tfrecord',
      '2 ./01.tfrecord',
      '3 ',
    ]);
    const lines = fs.readFileSync(path.join(settings['checkpoint-path'], 'metrics.jsonl'), 'utf8').trim().split('\n');
    expect(lines.map((line) => JSON.parse(line)).map(({ step, epoch }) => `${epoch}.${step}`)).toEqual([
      '1.1',
      '1.2',
      '1.3',
      '2.4',
      '2.5',
    ]);
  });
});

describe('refusals', () => {
  it('never fall back on unmatched rows: without the flags it exits 2, having sent nothing', async () => {
    const peer = await Peer.listen();
    const { listen, peer: address } = peer.partyOptions();
    const [{ code, log }] = await Promise.all([
      fedbridge({ role: 'follower', listen, peer: address, out: scratch() }),
      peer.call('CONNECT'),
    ]);
    expect([code, peer.streams]).toEqual([2, []]);
    expect(log).toContain('needs --model, --batch-size, either --align ordered or --data-path');
  });

  it('name a flag that needs our own protocol, before any wait if the protocol is known', async () => {
    const flags = flagsOf('leader', await Peer.listen(), { protocol: 'fedlearner', codec: 'int8' });
    expect(await fedbridge(flags)).toEqual({
      code: 2,
      log: expect.stringContaining("--codec needs fedbridge's own protocol"),
    });
  });

  it.each([
    [{ align: 'psi' }, '--align psi needs'],
    [{ validFraction: 0.2 }, '--valid-fraction needs'],
    [{ validColumn: 'held_out' }, '--valid-column needs'],
    [{ pipelineDepth: 2 }, '--pipeline-depth needs'],
    [{ minOverlap: 10 }, '--min-overlap needs'],
    [{ baseline: true }, '--baseline needs'],
    [{ resetLimit: 3 }, '--reset-limit needs'],
    [{ mode: 'eval', fresh: true }, '--fresh would delete'],
    [{ model: undefined }, 'needs --model.'],
    [{ batchSize: undefined }, 'needs --batch-size.'],
    [{ align: undefined }, 'needs either --align ordered or --data-path.'],
  ])('cover %j', (options, words) => {
    const enough = { role: 'leader', model: 'm.onnx', batchSize: 4, align: 'ordered', codec: 'none', validFraction: 0 };
    checkFedlearnerOptions(enough);
    expect(() => checkFedlearnerOptions({ ...enough, ...options })).toThrow(words);
  });
});

it('fills the input that is as wide as the data, and receives the other, whatever their order', async () => {
  const model = modelPath({
    inputs: { theirs: [null, 2], ours: [null, 3] },
    outputs: { sum: COLUMN },
    weights: { w: floats([5, 1], [1, 2, 3, 4, 5]) },
    nodes: [
      ['Concat', ['theirs', 'ours'], 'all', { axis: 1 }],
      ['MatMul', ['all', 'w'], 'sum'],
    ],
  });
  const options = {
    role: 'leader',
    data: BLOCKS,
    columns: ['pixels'],
    labelColumn: 'y',
    loss: 'mse',
    preprocess: 'none',
    model,
  };
  expect(
    (
      await fitBinding(await readNetworkInputs(await readParty(options, { logger: silentLogger, observe() {} })))
    ).cut.map(({ name }) => name),
  ).toEqual(['theirs']);
});

it('refuses --label-epsilon when a later block repeats an id, though the first block settles the rest', async () => {
  const data = scratch();
  fs.writeFileSync(path.join(data, 'a.csv'), 'id,label,x\nr1,0,1\nr2,1,2\n');
  fs.writeFileSync(path.join(data, 'b.csv'), 'id,label,x\nr3,0,1\nr3,1,2\n');
  const given = { role: 'leader', data, out: scratch(), model: modelOf('leader'), align: 'ordered', batchSize: 2 };
  const options = { ...given, protocol: 'fedlearner', preprocess: 'none', loss: 'bce', labelEpsilon: 1 };
  const party = await readParty(options, { logger: silentLogger, observe() {} });
  await expect(FedlearnerRun.prepare(party, () => {})).rejects.toThrow(/repeats an id/);
});
