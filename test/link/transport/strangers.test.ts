// What callers without the token can hold, and the effect of each use of gRPC's private members.
import { once } from 'node:events';
import http2 from 'node:http2';
import net from 'node:net';
import zlib from 'node:zlib';
import { expect, onTestFinished, test, vi } from 'vitest';
import { silentLogger } from '../../../src/core/logger.js';
import { WINDOW_BYTES } from '../../../src/link/transport/grpc/connection.js';
import { TcpListener } from '../../../src/link/transport/net/tcp-listener.js';
import { CALL_HEADER } from '../../../src/link/transport/native/greeting.js';
import { METHODS } from '../../../src/link/transport/grpc/methods.js';
import { Server } from '../../../src/link/transport/grpc/server.js';
import { connectPair, exchange, memoryLogger } from '../../support/pair.js';
import { freePorts } from '../../support/ports.js';
import { faultProxy } from '../../support/proxy.js';
import { MiB, openConnection, portOf, serve } from './support.js';

const TOKEN_HEADER = {
  [CALL_HEADER]: METHODS.call.requestSerialize({ type: 'HEARTBEAT', token: 'test_trainer-0' }).toString('base64'),
};

async function openSession(address) {
  const session = http2.connect(`http://${address}`).on('error', () => {});
  onTestFinished(() => session.destroy());
  await once(session, 'remoteSettings');
  return session;
}

function request(session, { path }, headers = {}) {
  const all = { ':method': 'POST', ':path': path, 'content-type': 'application/grpc', te: 'trailers', ...headers };
  return session.request(all).on('error', () => {});
}

function prefix(length, isCompressed = false) {
  const bytes = Buffer.alloc(5, Number(isCompressed));
  bytes.writeUInt32BE(length, 1);
  return bytes;
}

const statusOf = (stream) =>
  new Promise((resolve) => {
    const look = (headers) => headers['grpc-status'] && resolve(Number(headers['grpc-status']));
    stream.on('response', look).on('trailers', look).resume();
  });

test('a caller gets large windows only once it has shown the token', async () => {
  const { options } = await connectPair();
  const session = await openSession(options.leader.listen);
  await statusOf(request(session, METHODS.probe));
  expect(session.remoteSettings).toMatchObject({ initialWindowSize: 65_535, maxConcurrentStreams: 16 });
  expect(session.state.remoteWindowSize).toBe(65_535);
  request(session, METHODS.probe, TOKEN_HEADER);
  await vi.waitFor(() => {
    expect([session.remoteSettings.initialWindowSize, session.state.remoteWindowSize]).toEqual([
      WINDOW_BYTES,
      WINDOW_BYTES,
    ]);
  }, 5000);
});

test('a dialler offers large windows, on the one socket that it was given', async () => {
  const sessions = [];
  const address = await serve(http2.createServer().on('session', (session) => sessions.push(session)));
  const { socket } = await openConnection(address);
  await vi.waitFor(() => expect(sessions[0].state.remoteWindowSize).toBe(WINDOW_BYTES), 5000);
  expect(sessions[0].remoteSettings.initialWindowSize).toBe(WINDOW_BYTES);
  expect(sessions.map((session) => session.socket.remotePort)).toEqual([socket.localPort]);
});

test('sends of 4 MiB both ways at once do not deadlock', async () => {
  for (const dials of ['both', 'follower']) await exchange(await connectPair({ dials }), 4 * MiB);
});

test('each method has its own size limit, which holds for gzip too', async () => {
  const { options } = await connectPair();
  const session = await openSession(options.leader.listen);
  const send = (method, bytes, headers) => statusOf(request(session, method, headers).end(bytes));
  const ballast = METHODS.probe.requestSerialize({ content: Buffer.alloc(MiB) });
  const bomb = zlib.gzipSync(Buffer.alloc(4 * MiB));
  const RESOURCE_EXHAUSTED = 8;
  const statuses = await Promise.all([
    send(METHODS.probe, Buffer.concat([prefix(ballast.length), ballast]), TOKEN_HEADER),
    send(METHODS.call, prefix(20_000)),
    send(METHODS.probe, prefix(2 * MiB), TOKEN_HEADER),
    send(METHODS.call, Buffer.concat([prefix(bomb.length, true), bomb]), { 'grpc-encoding': 'gzip' }),
  ]);
  expect(statuses).toEqual([0, RESOURCE_EXHAUSTED, RESOURCE_EXHAUSTED, RESOURCE_EXHAUSTED]);
});

test('a unary call with many messages is ended before any is inflated', async () => {
  const { options } = await connectPair();
  const session = await openSession(options.leader.listen);
  const inflations = vi.spyOn(zlib, 'createGunzip');
  onTestFinished(() => inflations.mockRestore());
  const one = zlib.gzipSync(METHODS.call.requestSerialize({ type: 'HEARTBEAT', token: 'wrong' }));
  const message = Buffer.concat([prefix(one.length, true), one]);
  const call = () => request(session, METHODS.call, { 'grpc-encoding': 'gzip' });
  await new Promise((resolve) =>
    call()
      .end(Buffer.concat(Array(100).fill(message)))
      .resume()
      .on('close', resolve),
  );
  expect(inflations).not.toHaveBeenCalled();

  const inPieces = call();
  inPieces.write(message.subarray(0, 3), () => inPieces.end(message.subarray(3)));
  expect(await statusOf(inPieces)).toBe(0);
  expect(inflations).toHaveBeenCalledTimes(1);
});

test("a stranger's stream is ended unread, so nothing in it can fail the link", async () => {
  const pair = await connectPair();
  const session = await openSession(pair.options.leader.listen);
  for (const method of [METHODS.push, METHODS.pull, METHODS.probe, METHODS.transmit]) {
    const stream = request(session, method);
    stream.write(Buffer.concat([prefix(2 ** 31), Buffer.alloc(MiB)]));
    expect(await statusOf(stream)).toBe(0);
  }
  await exchange(pair);
});

test('a crowd of silent callers holds 64 connections, and the peer still gets in', async () => {
  const proxy = faultProxy();
  const pair = await connectPair({ proxy, dials: 'follower' });
  const crowd = Array.from({ length: 150 }, () =>
    net.connect(portOf(pair.options.leader.listen), '127.0.0.1').on('error', () => {}),
  );
  onTestFinished(() => crowd.forEach((socket) => socket.destroy()));
  await vi.waitFor(() => expect(crowd.filter((socket) => !socket.destroyed)).toHaveLength(64), 5000);
  expect(pair.leader.state().reconnects).toBe(0);
  proxy.cut();
  await exchange(pair);
});

test('a caller that has not shown the token is dropped after 10 s, and one that has is kept', async () => {
  const server = new Server(undefined, silentLogger);
  const port = await freePorts(1);
  await server.listen({ host: '127.0.0.1', port });
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => (vi.useRealTimers(), server.close()));
  const [stranger, peer] = [await openSession(`127.0.0.1:${port}`), await openSession(`127.0.0.1:${port}`)];
  const kept = server.trust(`127.0.0.1:${peer.socket.localPort}`);
  vi.advanceTimersByTime(10_000);
  await new Promise((resolve) => stranger.once('close', resolve));
  expect(kept.destroyed).toBe(false);
});

test('refusals are logged once each, and ten a minute', () => {
  const logger = memoryLogger();
  const listener = new TcpListener(undefined, logger, () => {});
  for (let port = 1; port < 100; port++) listener.logRefusal(`127.0.0.1:${port}`, 'no');
  expect(logger.lines).toEqual(['warn: Refused a caller from 127.0.0.1: no.']);
  for (let host = 2; host < 100; host++) listener.logRefusal(`127.0.0.${host}:1`, 'no');
  expect(logger.lines).toHaveLength(10);
});
