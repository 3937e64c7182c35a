// A peer that holds the token and then breaks the protocol.
import { expect, test, vi } from 'vitest';
import { encodeFrame } from '../../../src/link/transport/native/frame-codec.js';
import { failureOf } from '../../support/pair.js';
import { MiB, openLane, waitingLeader } from './support.js';

const frame = (fields) => encodeFrame({ acked: 0, released: 0, firstSeq: 0, parts: [], ...fields }).toBuffer();
const start = { kind: 'start', iteration: 0 };
const head = (fields) => {
  const content = new Uint8Array(4);
  return { kind: 'data', iteration: 0, name: 'x', dtype: 'uint8', shape: [4], size: 4, content, ...fields };
};
const opening = (...parts) => frame({ parts: [start, ...parts] });
const hangUpOf = ({ stream }) => new Promise((resolve) => stream.on('status', resolve));

/** Connects as link.proto says. */
async function connectByHand(options) {
  const { address, connecting } = await waitingLeader(options);
  await vi.waitFor(() => openLane(address, { token: 'not yet' }));
  const [push, pull] = [await openLane(address), await openLane(address, { method: 'pull' })];
  const { id } = await vi.waitFor(() => pull.frames.find(({ call }) => call).call, { interval: 5 });
  push.stream.write(frame({ call: { id: 1, type: 'CONNECT' }, reply: { id, code: 0 } }));
  const bridge = await connecting;
  await bridge.start();
  return { bridge, push, pull };
}

test('a peer written by hand is understood, and what it repeats is dropped', async () => {
  const { bridge, push } = await connectByHand();
  for (let i = 0; i < 2; i++) push.stream.write(opening(head({ content: Uint8Array.of(1, 2, 3, 4) })));
  expect([...(await bridge.receive('x')).data]).toEqual([1, 2, 3, 4]);
  await vi.waitFor(() => expect(bridge.state()).toMatchObject({ state: 'READY', duplicates: 2 }));
});

test.each([
  ['a shape that claims more', opening(head({ shape: [2 ** 40, 2 ** 40] })), /uint8 \[.*\] but has 4 bytes/],
  ['a shape that claims less', opening(head({ shape: [1] })), /but has 4 bytes/],
  ['more strings than bytes', opening(head({ dtype: 'string', shape: [2 ** 30] })), /but has 4 bytes/],
  ['content beyond its size', opening(head({ content: new Uint8Array(5) })), /fits no tensor/],
  ['a tensor over the limit', opening(head({ shape: [2 ** 40], size: 2 ** 40 })), /1 TiB.*--max-tensor-bytes/],
  ['an unfinished tensor', opening(head({ shape: [8], size: 8 }), head({ name: 'y' })), /left unfinished/],
  ['tensors without credit', opening(...[...'abcde'].map((name) => head({ name }))), /without credit/],
  ['a name twice', opening(head({}), head({})), /came twice/],
  ['data outside an iteration', frame({ parts: [head({})] }), /outside iteration 0/],
  ['a start out of turn', opening(start), /out of turn/],
  ['a gap in the numbers', frame({ firstSeq: 1, parts: [start] }), /part 0 was skipped/],
  ['an acknowledgement of nothing', frame({ acked: 99 }), /never sent/],
  ['a verdict on nothing', frame({ parts: [{ kind: 'verdict', accepted: true }] }), /not offered/],
  ['bytes that are no frame', Buffer.from('ffffff', 'hex'), /cut short/],
  ['a frame over the limit', opening(head({ content: new Uint8Array(2 * MiB) })), /a frame is over/],
])('%s ends the link, and the peer is told', async (_what, bytes, cause) => {
  const { bridge, push, pull } = await connectByHand({ maxBufferedBytes: 1000 });
  const ended = hangUpOf(pull);
  push.stream.write(bytes);
  const { code, message } = await failureOf(bridge.receive('never'));
  expect(message).toMatch(cause);
  expect(code).toBe(message.includes('--max') ? 'LIMIT_EXCEEDED' : 'PROTOCOL_VIOLATION');
  await vi.waitFor(() => expect(pull.frames.at(-1).failure).toEqual({ code, reason: message }), { interval: 5 });
  pull.stream.write(frame({ failure: { code: 'PEER_FAILED', reason: 'heard' } }));
  await ended;
});

test('a peer that never answers a failure is hung up on', async () => {
  const { push, pull } = await connectByHand();
  push.stream.write(opening(start));
  await Promise.all([push, pull].map(hangUpOf));
  expect(pull.frames.at(-1).failure.code).toBe('PROTOCOL_VIOLATION');
});

test("a peer's failure is answered, and the peer is hung up on if it stays", async () => {
  const { push, pull } = await connectByHand();
  push.stream.write(frame({ failure: { code: 'ABORTED', reason: 'it was aborted' } }));
  await Promise.all([push, pull].map(hangUpOf));
  expect([push, pull].map(({ frames }) => frames.at(-1).failure.code)).toEqual(['ABORTED', 'ABORTED']);
});

test("a peer's reason is made safe for a terminal", async () => {
  const { bridge, push } = await connectByHand();
  push.stream.write(frame({ failure: { code: 'constructor', reason: 'red \x1b[31m\nline' } }));
  const failure = await failureOf(bridge.receive('x'));
  expect(failure).toMatchObject({ code: 'PEER_FAILED', message: 'The follower stopped: red ?[31m?line.' });
});
