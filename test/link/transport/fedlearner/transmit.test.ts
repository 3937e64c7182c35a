import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { ResendFilter } from '../../../../src/link/channel/resend-filter.js';
import { deferred } from '../../../../src/core/deferred.js';
import { connectParty, failureOf } from '../../../support/pair.js';
import { EXCEPTION, Peer, TRANSMIT, UNIDENTIFIED, commit, connectToPeer, data, describeMessage } from './peer.js';
import { envelope, floats, frame, hex, outcome, start, until } from './peer.js';

const MiB = 2 ** 20;

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

/** The bytes of the buffers that are still in use. The second collection waits for the first one's sweep. */
function heldBytes() {
  collectGarbage();
  collectGarbage();
  return process.memoryUsage().arrayBuffers;
}

async function receiveError(bridge, name = 'x') {
  return failureOf(bridge.start().then(() => bridge.receive(name)));
}

describe('receiving', () => {
  it('acknowledges and drops whatever is out of turn, and never examines seq', async () => {
    const { bridge, peer } = await connectToPeer();
    const call = peer.open(TRANSMIT);
    call.send(
      70,
      data(0, 'x', [-1]),
      commit(0),
      {},
      start(0),
      start(1),
      data(1, 'x', [-2]),
      commit(1),
      data(0, 'x', [1]),
    );
    call.write(hex('08051202220078019a0100')); // An unknown member, and unknown fields around it.
    call.send(0, data(0, 'x', [1]), commit(0), start(0), data(0, 'y'), commit(0), start(2), data(2, 'x', [3]));
    expect((await call.end()).replies.at(-1)).toMatchObject({ code: 0, ack: 6 });

    await bridge.start();
    expect(await bridge.receive('x')).toEqual(floats(1));
    expect((await failureOf(bridge.receive('y'))).code).toBe('NOT_SENT');
    await bridge.commit();
    expect((await receiveError(bridge)).message).toContain('committed iteration 1');
    await bridge.commit();
    await bridge.start();
    expect(await bridge.receive('x')).toEqual(floats(3));
    await peer.call('CLOSE');
    expect((await failureOf(bridge.receive('y'))).message).toContain('closed without sending');
  });

  it('holds data that overtakes the reply to its own CONNECT', async () => {
    const peer = await Peer.listen();
    const gate = deferred();
    peer.onCall = () => gate.promise.then(() => ({ timestamp: 1 }));
    const connecting = connectParty(peer.partyOptions());
    await peer.call('CONNECT');
    peer.open(TRANSMIT).send(0, start(0), data(0, 'x', [5]));
    await peer.call('HEARTBEAT');
    gate.resolve();
    const bridge = await connecting;
    await bridge.start();
    expect(await bridge.receive('x')).toEqual(floats(5));
  });

  it('says nothing before envelope 0, and ends a replaced stream with an error, never with OK', async () => {
    const { peer } = await connectToPeer();
    const old = peer.open(TRANSMIT);
    await sleep(30);
    expect(old.replies).toEqual([]);
    old.send(0, start(0), data(0, 'a'), data(0, 'b'));
    await old.acked(2);
    const resumed = peer.open(TRANSMIT);
    resumed.send(1, data(0, 'a'));
    await until(() => old.status !== undefined);
    expect(old.status).toBe(14);
    expect(await resumed.end()).toMatchObject({ status: 0, replies: [{ ack: 1 }] });
  });

  it.each([
    ['does not parse', hex('1203120a01'), 'PROTOCOL_VIOLATION'],
    ['holds nothing', envelope(1, { data: { name: 'x' } }), 'PROTOCOL_VIOLATION'],
    ['is just over the limit', envelope(1, data(0, 'x', Array(1025).fill(0))), 'LIMIT_EXCEEDED'],
  ])('fails on a message that %s, and tells the peer on its stream', async (_, bytes, code) => {
    const { bridge, peer } = await connectToPeer({ maxTensorBytes: 4096 });
    const call = peer.open(TRANSMIT);
    call.send(0, start(0));
    call.write(bytes);
    expect((await receiveError(bridge)).code).toBe(code);
    expect((await call.end()).replies.at(-1).code).toBe(EXCEPTION);
  });

  it.each([false, true])('ends the link on a tensor far over the limit, gzip %s', async (isCompressed) => {
    const { bridge, peer } = await connectToPeer({ maxTensorBytes: 4096 });
    const bytes = envelope(1, data(0, 'x', new Float32Array(MiB / 4)));
    peer.open(TRANSMIT).stream.write(frame(isCompressed ? gzipSync(bytes) : bytes, isCompressed));
    expect(await receiveError(bridge)).toMatchObject({
      code: 'LIMIT_EXCEEDED',
      message: expect.stringContaining('--max-tensor-bytes'),
    });
  });

  it('opens windows of 16 MiB to its peer', async () => {
    const { peer } = await connectToPeer();
    await peer.transmit(start(0));
    expect(peer.session.remoteSettings.initialWindowSize).toBe(16 * MiB);
    expect(peer.session.state.remoteWindowSize).toBeGreaterThan(15 * MiB);
  });

  it.each([false, true])('stops a flood at its buffer and still answers calls, gzip %s', async (isCompressed) => {
    const { bridge, peer } = await connectToPeer({ maxBufferedBytes: 2 * MiB });
    const tensor = { dtype: 4, tensorShape: { dim: [{ size: MiB }] }, tensorContent: Buffer.alloc(MiB) };
    const count = isCompressed ? 400 : 40;
    // The zeros are compressed only once, since gzip members may be joined.
    const body = gzipSync(tensor.tensorContent, { level: 9 });
    const frames = Array.from({ length: count }, (_, index) => {
      const bytes = envelope(index + 1, { data: { name: `x${index}`, tensor } });
      return isCompressed ? frame(Buffer.concat([gzipSync(bytes.subarray(0, -MiB)), body]), true) : frame(bytes);
    });
    const call = peer.open(TRANSMIT);
    call.send(0, start(0));
    const heldBefore = heldBytes();
    let writtenCount = 0;
    const flood = async () => {
      for (const bytes of frames)
        writtenCount += await new Promise((resolve) => call.stream.write(bytes, () => resolve(1)));
    };
    const flooded = flood();
    await call.acked(2);
    await sleep(400);
    expect(await peer.call('HEARTBEAT')).toMatchObject({ code: 0 });
    expect(bridge.state().bytesReceived).toBe(2 * MiB);
    expect(heldBytes() - heldBefore).toBeLessThan(64 * MiB);
    if (!isCompressed) expect(writtenCount).toBeLessThan(22);

    await bridge.start();
    for (let index = 0; index < 40; index++) expect((await bridge.receive(`x${index}`)).data.length).toBe(MiB);
    await flooded;
  });
});

describe('sending', () => {
  async function withUnacknowledged(options = {}) {
    const { bridge, peer } = await connectToPeer(options);
    peer.onEnvelope = () => {};
    expect(peer.streams).toEqual([]);
    await bridge.start();
    for (const name of ['a', 'b', 'c']) await bridge.send(name, floats(1));
    await until(() => peer.messages.length === 4);
    return { bridge, peer };
  }

  async function nextStream(peer, count, end) {
    const index = peer.streams.length;
    end(peer.streams[index - 1]);
    await until(() => peer.streams[index]?.requests.length === count);
    return peer.streams[index].seqs;
  }

  it('resends from the oldest unacknowledged number after any end of its stream', async () => {
    const { bridge, peer } = await withUnacknowledged();
    expect(peer.streams[0].headers['fl-channel-id']).toBe(peer.calls[0].identifier);
    const ackThen = (acks, code) => (served) => {
      for (const ack of acks) served.reply({ ack });
      setTimeout(() => served.finish(code), 30);
    };
    expect(await nextStream(peer, 4, () => peer.cutInbound())).toEqual([0, 1, 2, 3]);
    expect(await nextStream(peer, 3, ackThen([0, 4, 99], 13))).toEqual([1, 2, 3]);
    expect(await nextStream(peer, 1, ackThen([2, 0], 0))).toEqual([3]);
    expect(await nextStream(peer, 1, ackThen([], 8))).toEqual([3]);
    expect(peer.messages.map(describeMessage).at(-1)).toBe('data 0 c');
    expect(bridge.state()).toMatchObject({ reconnects: 4, resends: 9 });
  });

  it.each([{ streamQueueSize: 4 }, { maxBufferedBytes: 70 }])('waits for acknowledgements under %j', async (limit) => {
    const { bridge, peer } = await withUnacknowledged(limit);
    const sent = bridge.send('d', floats(1));
    expect(await Promise.race([sent, sleep(50, 'waiting')])).toBe('waiting');
    peer.streams[0].reply({ ack: 1 });
    await sent;
  });

  it('resends what was sent, not what the array holds now', async () => {
    const { bridge, peer } = await withUnacknowledged();
    const tensor = { dtype: 'uint8', shape: [2 ** 15], data: new Uint8Array(2 ** 15).fill(7) };
    await bridge.send('large', tensor);
    tensor.data.fill(0);
    await nextStream(peer, 5, () => peer.cutInbound());
    expect(peer.messages.at(-1).data.tensor.tensorContent.every((byte) => byte === 7)).toBe(true);
  });

  it('does not grow more patient with every silence of a long run', async () => {
    const { bridge, peer } = await connectToPeer({
      heartbeatTimeoutMs: 1200,
      receiveTimeoutMs: 3000,
      streamQueueSize: 1,
    });
    peer.onEnvelope = ({ seq }, served) => served.requests.length === 1 && served.reply({ ack: seq });
    await bridge.start();
    // Doubling from 300 ms, the fifth silence would outlast the receive timeout.
    for (const name of 'abcdef') await bridge.send(name, floats(1));
    expect(bridge.state().reconnects).toBeGreaterThanOrEqual(5);
  });

  it.each([
    [(served) => served.reply({ code: UNIDENTIFIED }), 'PEER_LOST', 'restart'],
    [(served) => served.reply({ code: EXCEPTION }), 'PEER_LOST', 'has failed'],
    [(served) => served.finish(8, 'Received message larger than max (9 vs. 8)'), 'LIMIT_EXCEEDED', 'too large'],
  ])('gives up on an answer that no resend can mend (%#)', async (answer, code, words) => {
    const { bridge, peer } = await withUnacknowledged();
    answer(peer.streams[0]);
    expect(await failureOf(bridge.receive('x'))).toMatchObject({ code, message: expect.stringContaining(words) });
    expect(peer.streams).toHaveLength(1);
  });

  it("refuses a tensor beyond protobuf's ceiling", async () => {
    const { bridge } = await connectToPeer({ maxTensorBytes: 2 ** 32 });
    await bridge.start();
    const untouched = { dtype: 'float32', shape: [2 ** 29], data: new Float32Array(2 ** 29) };
    expect(await failureOf(bridge.send('x', untouched))).toMatchObject({
      code: 'LIMIT_EXCEEDED',
      message: expect.stringContaining('2 GiB'),
    });
  });
});

describe('data blocks', () => {
  it('are answered by their count', async () => {
    const asked = [];
    const { bridge, peer } = await connectToPeer({ acceptBlock: (id) => asked.push(id) && id !== 'missing' });
    const offers = [
      [0, 'a'],
      [0, 'a'],
      [1, 'missing'],
      [2, 'b'],
      [1, 'n'.repeat(2000)],
      [1, 'b'],
      [2, 'a'],
      [3, ''],
      [3, ''],
    ];
    const answers = [];
    for (const [count, id] of offers) answers.push(await peer.offer(count, id));
    expect(answers).toEqual([0, 0, 7, 'gRPC error', 7, 0, 0, 0, 0]);
    expect(asked).toEqual(['a', 'missing', 'b', 'a']);
    for (const id of ['a', 'b', 'a', undefined]) expect(await bridge.nextBlock()).toBe(id);
  });

  it('are judged once if the offer is repeated meanwhile', async () => {
    const verdict = deferred();
    let askedCount = 0;
    const { peer } = await connectToPeer({ acceptBlock: () => ++askedCount && verdict.promise });
    const answers = Promise.all([peer.offer(0, 'a'), peer.offer(0, 'a')]);
    await peer.call('HEARTBEAT');
    verdict.resolve(true);
    expect([await answers, askedCount]).toEqual([[0, 0], 1]);
  });

  it('are offered again after a gRPC error, and keep their count after a refusal', async () => {
    const { bridge, peer } = await connectToPeer({ role: 'leader' });
    peer.onBlock = ({ blockId }, served) =>
      peer.blocks.length === 1 ? served.finish(2) : outcome(blockId === 'b' ? 7 : 0);
    for (const id of ['a', 'b', 'c', '']) expect(await bridge.offerBlock(id)).toBe(id !== 'b');
    expect(peer.blocks.map(({ count, blockId }) => `${count} ${blockId}`)).toEqual(['0 a', '0 a', '1 b', '1 c', '2 ']);
  });

  it('are offered once to a slow peer, and again if the connection is dead', async () => {
    const { bridge, peer } = await connectToPeer({ role: 'leader', heartbeatTimeoutMs: 1500 });
    peer.onBlock = () => sleep(700, outcome(0));
    expect([await bridge.offerBlock('slow'), peer.blocks.length]).toEqual([true, 1]);

    let dead;
    peer.onBlock = (_, { stream }) => ((dead ??= stream.session) === stream.session ? undefined : outcome(0));
    peer.onCall = (_, { stream }) => (dead === stream.session ? undefined : { timestamp: 1 });
    expect([await bridge.offerBlock('lost'), peer.blocks.length]).toEqual([true, 3]);
  });
});

describe('the resend filter', () => {
  it('passes each message once and in order, wherever the sender goes back to', () => {
    const iterations = fc.array(fc.uniqueArray(fc.constantFrom('a', 'b', 'c')), { maxLength: 6 });
    const property = fc.property(iterations, fc.infiniteStream(fc.nat(12)), (names, setbacks) => {
      const messages = names.flatMap((list, iteration) => [
        { kind: 'start', iteration },
        ...list.map((name) => ({ kind: 'data', iteration, name })),
        { kind: 'commit', iteration },
      ]);
      const arrivals = messages.flatMap((_, at) => messages.slice(Math.max(0, at - setbacks.next().value), at + 1));
      const filter = new ResendFilter();
      expect(arrivals.filter((arrival) => filter.isNew(arrival))).toEqual(messages);
    });
    fc.assert(property, { seed: 7, numRuns: 200 });
  });

  it('bounds the names that it remembers', () => {
    const filter = new ResendFilter();
    filter.isNew({ kind: 'start', iteration: 0 });
    const flood = () =>
      Array.from({ length: 16_385 }, (_, index) => filter.isNew({ kind: 'data', iteration: 0, name: `${index}` }));
    expect(flood).toThrow(expect.objectContaining({ code: 'LIMIT_EXCEEDED' }));
  });
});
