// One party is real, and the other is a bridge that follows a script.
import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it } from 'vitest';
import { train } from '../../src/index.js';
import { swapJson } from '../../src/protocol/messages.js';
import { verifySameIds } from '../../src/matching/same-ids.js';
import { connectParty, pairOptions } from '../support/pair.js';
import { customers, merged, writeTables } from '../support/tables.js';
import { QUICK, expectError, startJob } from './support.js';

const ROWS = customers({ count: 20 });
const SCHEDULE = { ...QUICK, batchSize: 20, validFraction: 0 };
const CUT = { name: 'activation', dtype: 'float32', shape: [null, 16] };

const bytes = (data) => ({ dtype: 'uint8', shape: [data.length], data: Uint8Array.from(data) });
const floats = (shape, value = 0) => ({
  dtype: 'float32',
  shape,
  data: new Float32Array(shape[0] * shape[1]).fill(value),
});
const signal = (...values) => ({
  _ckpt: { dtype: 'float64', shape: [values.length], data: Float64Array.from(values) },
});

async function iterate(bridge, tensors) {
  await bridge.start();
  for (const [name, tensor] of Object.entries(tensors)) await bridge.send(name, tensor);
  await bridge.commit();
}

/** Answers with the real party's own handshake, mended for the other role, and then changed. */
async function shake(bridge, changes) {
  await bridge.start();
  const heard = JSON.parse(Buffer.from((await bridge.receive('handshake')).data).toString());
  const own = { ...heard, schedule: SCHEDULE, cut: [CUT], newRunId: 'run', ...changes };
  await bridge.send('handshake', bytes(Buffer.from(JSON.stringify(own))));
  await bridge.commit();
}

async function match(bridge, uses, changes) {
  await shake(bridge, changes);
  await verifySameIds(
    bridge,
    ROWS.map(({ id }) => id),
  );
  await iterate(bridge, uses ? { uses: bytes(uses) } : {});
}

async function expectRefusal(role, script, pattern, layout) {
  const tables = writeTables(ROWS, layout);
  const options = await pairOptions(merged(tables, { leader: SCHEDULE }));
  const ending = startJob(train, options[role]);
  const bridge = await connectParty(options[role === 'leader' ? 'follower' : 'leader']);
  // The script breaks off when it is refused.
  await script(bridge).catch(() => {});
  const error = await ending;
  expectError(error, '(PROTOCOL_VIOLATION|MISMATCH|DIVERGED|NOT_SENT)', pattern);
  expect(error.message).toMatch(/^[ -~]{1,600}$/);
  expect(fs.existsSync(path.join(tables[role].out, 'model.onnx'))).toBe(false);
}

describe('a follower refuses', () => {
  const allTraining = new Array(20).fill(1);

  it.each([
    [{ versions: [99] }, /job version/],
    [{ command: `\x1b[2J${'x'.repeat(5000)}` }, /the command/],
    [{ schedule: [] }, /malformed schedule/],
    [{ schedule: { batchSize: 0 } }, /--batch-size must be/],
    [{ schedule: { pipelineDepth: 1e9 } }, /--pipeline-depth must be/],
    [{ schedule: { codec: '__proto__' } }, /--codec must be/],
    [{ schedule: { lr: null } }, /--lr must be/],
    [{ checkpoints: [-1] }, /list of checkpoints/],
    [{ newRunId: '../run' }, /run id/],
  ])('the handshake %#', (changes, pattern) => expectRefusal('follower', (bridge) => shake(bridge, changes), pattern));

  it.each([[bytes([123])], [floats([1, 1])]])('a handshake that is no JSON %#', (handshake) =>
    expectRefusal('follower', (bridge) => iterate(bridge, { handshake }), /malformed handshake/),
  );

  it.each([
    ['of another length', [1], /"uses" came as/],
    ['with an unknown use', new Array(20).fill(4), /split of the rows/],
    ['with nothing to train on', new Array(20).fill(2), /none is left for training/],
  ])('a split %s', (_, uses, pattern) => expectRefusal('follower', (bridge) => match(bridge, uses), pattern));

  it.each([
    ['NaN', { activation_grad: floats([20, 16], NaN), ...signal(0, 0, 0, 0) }, /NaN/],
    ['another shape', { activation_grad: floats([16, 20]), ...signal(0, 0, 0, 0) }, /\[16, 20\]/],
    ['no gradient', signal(0, 0, 0, 0), /activation_grad/],
    ['a bad checkpoint signal', { activation_grad: floats([20, 16]), ...signal(0, NaN, 0, 0) }, /checkpoint signal/],
  ])('a step with %s', (_, tensors, pattern) =>
    expectRefusal('follower', (bridge) => match(bridge, allTraining).then(() => iterate(bridge, tensors)), pattern),
  );

  it('to look outside its directory for a block', async () => {
    const answers = [];
    const script = async (bridge) => {
      await shake(bridge);
      for (const id of ['../leader-blocks/part-0.csv', './../follower-blocks/part-0.csv', '', '.']) {
        await swapJson(bridge, 'block', { id });
        answers.push((await swapJson(bridge, 'block', {})).has);
      }
      await swapJson(bridge, 'block', { id: 7 });
    };
    await expectRefusal('follower', script, /malformed block name/, { blockRows: 10 });
    expect(answers).toEqual([false, false, false, false]);
  });
});

describe('a leader refuses', () => {
  it.each([
    [[]],
    [[CUT, CUT]],
    [[{ ...CUT, shape: [null, 2 ** 30] }]],
    [[{ ...CUT, shape: [null, -1] }]],
    [[{ ...CUT, dtype: 'string' }]],
    [[{ ...CUT, name: '' }]],
    [[{ ...CUT, name: 'x'.repeat(100_000) }]],
  ])('the list of outputs %#', (cut) =>
    expectRefusal('leader', (bridge) => match(bridge, undefined, { cut }), /list of outputs/),
  );

  it.each([
    ['infinity', floats([20, 16], Infinity), /NaN or infinity/],
    ['too few rows', floats([19, 16]), /\[19, 16\]/],
    ['another dtype', bytes([1]), /uint8/],
  ])('activations with %s', (_, activation, pattern) =>
    expectRefusal(
      'leader',
      (bridge) => match(bridge).then(() => iterate(bridge, { activation, ...signal(0, 0, 0, 0) })),
      pattern,
    ),
  );
});
