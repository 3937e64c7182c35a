import http from 'node:http';
import http2 from 'node:http2';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { ping } from '../../../src/link/transport/ping.js';
import { linkSettings } from '../../../src/link/transport/net/settings.js';
import { connectPair, connectParty, exchange, failureOf, pairOptions } from '../../support/pair.js';
import { faultProxy } from '../../support/proxy.js';
import { identity, trusting } from './certificates.js';
import { freeAddress, portOf, serve, waitingLeader } from './support.js';

const pingWith = (options) => ping(linkSettings(options));
const pingAt = (peer, options) => pingWith({ role: 'follower', listen: false, peer, startTimeoutMs: 5000, ...options });
const MEASURED = {
  protocol: 'fedbridge',
  encrypted: false,
  roundTripMs: expect.any(Number),
  bytesPerSecond: expect.any(Number),
};

const answering = (headers) => () =>
  serve(
    http2.createServer().on('stream', (stream) => stream.on('error', () => {}).respond(headers, { endStream: true })),
  );

test.each([
  ['a closed port', freeAddress, /refused, so nothing is listening/],
  ['a silent port', () => serve(net.createServer()), /timed out/],
  ['a port that hangs up', () => serve(net.createServer((socket) => socket.destroy())), /hung up/],
  ['a web server', () => serve(http.createServer()), /not in gRPC/],
  ['a proxy with nothing behind it', answering({ ':status': 502 }), /HTTP 502, not gRPC/],
  ['an HTTP/2 web server', answering({ ':status': 404 }), /HTTP 404, not gRPC/],
  ['another gRPC service', answering({ 'content-type': 'application/grpc', 'grpc-status': 12 }), /neither fedbridge/],
])('%s is named in plain words', async (_what, start, cause) => {
  const { code, message } = await failureOf(pingAt(await start(), { startTimeoutMs: 400 }));
  expect(message).toMatch(cause);
  expect(code).toBe('START_TIMEOUT');
});

test.each([
  [{ token: 'other' }, /tokens differ/],
  [{ role: 'leader' }, /both parties have --role leader/],
])('%o is refused', async (options, cause) => {
  const { address } = await waitingLeader();
  expect(await failureOf(pingAt(address, options))).toMatchObject({
    code: 'REFUSED',
    message: expect.stringMatching(cause),
  });
});

test('a waiting job answers, with the delay and the speed of the path, and then takes its peer', async () => {
  const { address, connecting } = await waitingLeader();
  const port = await faultProxy({ rttMs: 20, mbit: 10 }).via(portOf(address));
  const { roundTripMs, bytesPerSecond } = await pingAt(`127.0.0.1:${port}`);
  expect(roundTripMs).toBeGreaterThanOrEqual(19);
  expect(bytesPerSecond).toBeLessThan(1.1 * 1.25e6);
  expect(bytesPerSecond).toBeGreaterThan(1.25e6 / 5);
  const follower = await connectParty({ role: 'follower', listen: false, peer: address });
  await exchange({ follower, leader: await connecting });
});

test.each([
  ['auto', MEASURED],
  ['fedlearner', { protocol: 'fedlearner', encrypted: false, roundTripMs: expect.any(Number) }],
])("a running pair (%s) is not disturbed by a ping with a party's own flags", async (protocol, expected) => {
  const pair = await connectPair({ protocol });
  const [measurement] = await Promise.all([pingWith(pair.options.follower), exchange(pair, 100_000)]);
  expect(measurement).toEqual(expected);
  await exchange(pair);
  expect(pair.leader.state().reconnects).toBe(0);
});

test('two pings measure each other, over TLS, though one starts late', async () => {
  const [one, other] = [await identity('one.test'), await identity('other.test')];
  const options = await pairOptions({ leader: { tls: trusting(one, other) }, follower: { tls: trusting(other, one) } });
  const results = await Promise.all([pingWith(options.leader), sleep(300).then(() => pingWith(options.follower))]);
  expect(results).toEqual(Array(2).fill({ ...MEASURED, encrypted: true }));
});

test('two pings both learn that their tokens differ', async () => {
  const options = await pairOptions({ leader: { token: 'other' } });
  const pings = [pingWith(options.leader), sleep(100).then(() => pingWith(options.follower))];
  for (const { message } of await Promise.all(pings.map(failureOf))) expect(message).toMatch(/tokens differ/);
});

test('a ping that only listens stays until a slow measurement has finished', async () => {
  const options = await pairOptions({ dials: 'follower', proxy: faultProxy({ mbit: 0.5 }), startTimeoutMs: 800 });
  expect(await Promise.all([pingWith(options.leader), pingWith(options.follower)])).toEqual([undefined, MEASURED]);
});

test('a ping that only listens gives up at its timeout', async () => {
  const listening = pingWith({ role: 'leader', listen: await freeAddress(), startTimeoutMs: 50 });
  await expect(listening).rejects.toThrow(/No ping came.*--start-timeout/);
});

test('a path that carries only short calls ends the ping at its timeout', async () => {
  const { address } = await waitingLeader();
  const proxy = faultProxy({ onData: (bytes) => bytes.length > 5000 && proxy.cut() });
  const failure = await failureOf(pingAt(`127.0.0.1:${await proxy.via(portOf(address))}`, { startTimeoutMs: 400 }));
  expect(failure.code).toBe('START_TIMEOUT');
});

test('a signal ends a ping, dialling or listening', async () => {
  for (const options of Object.values(await pairOptions({ dials: 'leader', startTimeoutMs: 600_000 }))) {
    await expect(pingWith({ ...options, signal: AbortSignal.timeout(30) })).rejects.toMatchObject({ code: 'ABORTED' });
  }
});
