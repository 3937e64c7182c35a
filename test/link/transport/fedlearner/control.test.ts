import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { deferred } from '../../../../src/core/deferred.js';
import { ping } from '../../../../src/link/transport/ping.js';
import { routeTo } from '../../../../src/link/transport/net/route.js';
import { linkSettings } from '../../../../src/link/transport/net/settings.js';
import { connectParty, failureOf } from '../../../support/pair.js';
import {
  CLOSED,
  EXCEPTION,
  OK,
  Peer,
  TRANSMIT,
  UNAUTHORIZED,
  UNCONNECTED,
  UNIDENTIFIED,
  UNKNOWN_TYPE,
} from './peer.js';
import { commit, connectToPeer, data, describeMessage, floats, outcome, start, until } from './peer.js';

const codeOf = async (answer) => (await answer).code;

describe('answering Call', () => {
  it('turns strays down without remembering them, and then only knows its peer', async () => {
    const peer = await Peer.listen();
    const connecting = connectParty(peer.partyOptions());
    const stray = { identifier: 'stray' };
    expect(await codeOf(peer.call('CONNECT', { ...stray, token: 'other-0' }))).toBe(UNAUTHORIZED);
    expect(await codeOf(peer.call('CONNECT', { ...stray, peerIdentifier: 'another' }))).toBe(UNIDENTIFIED);
    expect(await codeOf(peer.call('CONNECT', { identifier: '' }))).toBe(UNIDENTIFIED);
    for (const type of ['HEARTBEAT', 'CLOSE', 9]) expect(await codeOf(peer.call(type, stray))).toBe(UNCONNECTED);

    expect(await codeOf(peer.call('CONNECT'))).toBe(OK);
    const bridge = await connecting;
    for (const type of ['CONNECT', 'HEARTBEAT', 'CLOSE'])
      expect(await codeOf(peer.call(type, stray))).toBe(UNIDENTIFIED);
    for (const type of [0, 9]) expect(await codeOf(peer.call(type))).toBe(UNKNOWN_TYPE);
    expect(await codeOf(peer.call('HEARTBEAT', { peerIdentifier: peer.calls[0].identifier }))).toBe(OK);
    expect(bridge.state().state).toBe('READY');
  });

  it('repeats the times of CONNECT and CLOSE, and refuses CONNECT after CLOSE', async () => {
    vi.useFakeTimers({ toFake: ['Date'], now: 1_800_000_000_000 });
    onTestFinished(() => vi.useRealTimers());
    const { peer } = await connectToPeer();
    const timeAt = async (seconds, type) => {
      vi.setSystemTime((1_800_000_000 + seconds) * 1000);
      return (await peer.call(type)).timestamp - 1_800_000_000;
    };
    expect(await timeAt(10, 'CONNECT')).toBeLessThan(3);
    expect([await timeAt(11, 'HEARTBEAT'), await timeAt(12, 'CLOSE'), await timeAt(15, 'CLOSE')]).toEqual([11, 12, 12]);
    expect(await codeOf(peer.call('CONNECT'))).toBe(CLOSED);
  });

  it("gives a stranger's data call one UNIDENTIFIED and then OK", async () => {
    const { peer } = await connectToPeer();
    for (const identifier of ['', 'stray']) {
      const call = peer.open(TRANSMIT, identifier);
      call.send(0, start(0));
      expect(await call.end()).toMatchObject({ status: 0, replies: [{ code: UNIDENTIFIED }] });
    }
    peer.identifier = 'stray';
    expect(await peer.offer(0, 'a')).toBe(`code ${UNIDENTIFIED}`);
  });

  it('drops the early data and blocks of a caller that was replaced before the link was ready', async () => {
    const peer = await Peer.listen();
    const gate = deferred();
    peer.onCall = () => gate.promise.then(() => ({ timestamp: 1 }));
    const connecting = connectParty(peer.partyOptions({ acceptBlock: () => true }));
    const offers = [];
    for (const [identifier, value] of [
      ['first', 1],
      ['second', 2],
    ]) {
      peer.identifier = identifier;
      await peer.call('CONNECT');
      if (value === 1) peer.open(TRANSMIT).send(0, start(0), data(0, 'x', [value]));
      offers.push(peer.offer(0, identifier));
      await peer.call('HEARTBEAT');
    }
    gate.resolve();
    const bridge = await connecting;
    expect(await Promise.all(offers)).toEqual([`code ${UNIDENTIFIED}`, 0]);
    await peer.transmit(start(0), data(0, 'x', [2]));
    await bridge.start();
    expect([await bridge.receive('x'), await bridge.nextBlock()]).toEqual([floats(2), 'second']);
  });
});

describe('making calls', () => {
  it('falls back unaided and says so, naming itself as Fedlearner expects', async () => {
    const { bridge, peer, log } = await connectToPeer({ heartbeatTimeoutMs: 1200 });
    expect([bridge.protocol, log.join()]).toEqual([
      'fedlearner',
      expect.stringMatching(/info: .*Fedlearner's protocol/),
    ]);
    const { headers, ...heartbeat } = await until(() => peer.callsOf('HEARTBEAT').find((call) => call.peerIdentifier));
    expect(heartbeat).toMatchObject({
      token: peer.token,
      identifier: expect.stringMatching(/^[0-9a-f]{16}$/),
      peerIdentifier: peer.identifier,
    });
    expect(headers).not.toHaveProperty('fl-channel-id');
  });

  it.each([
    [{ protocol: 'fedbridge' }, '--protocol fedbridge'],
    [{ listen: false }, '--no-listen'],
  ])('refuses %j by name', async (options, flag) => {
    const peer = await Peer.listen();
    const error = await failureOf(connectParty(peer.partyOptions(options)));
    expect(error).toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(flag) });
  });

  it('keeps trying while the survivor of an earlier run turns it down, and through gRPC errors', async () => {
    const peer = await Peer.listen();
    peer.onCall = (_, served) =>
      [{ code: UNIDENTIFIED }, undefined, { timestamp: 1 }][Math.min(2, peer.calls.length - 1)] ?? served.finish(14);
    expect((await connectToPeer({}, peer)).bridge.state().state).toBe('READY');
  });

  it.each([UNIDENTIFIED, EXCEPTION, 77])('has lost a peer that answers a heartbeat with code %i', async (code) => {
    const { bridge, peer } = await connectToPeer({ heartbeatTimeoutMs: 1200 });
    peer.onCall = () => ({ code });
    expect(await failureOf(bridge.nextBlock())).toMatchObject({
      code: 'PEER_LOST',
      message: expect.stringContaining('answered our HEARTBEAT'),
    });
  });

  it('keeps a peer that answers but calls less often than the timeout, and loses one that is silent', async () => {
    const { bridge, peer } = await connectToPeer({ heartbeatTimeoutMs: 800 });
    await sleep(1100);
    expect(bridge.state().state).toBe('READY');
    peer.onCall = () => undefined;
    expect((await failureOf(bridge.nextBlock())).code).toBe('PEER_LOST');
  });

  it('is pinged without leaving an identifier behind', async () => {
    const peer = await Peer.listen();
    peer.onCall = () => ({ code: UNIDENTIFIED });
    expect(await ping(linkSettings(peer.partyOptions({ listen: false })))).toMatchObject({ protocol: 'fedlearner' });
    expect(new Set(peer.calls.map(({ identifier }) => identifier))).toEqual(new Set(['']));
  });
});

describe('closing', () => {
  it("commits, waits for its stream's OK, calls CLOSE until answered, and serves on until the peer's", async () => {
    const { bridge, peer } = await connectToPeer({ heartbeatTimeoutMs: 2400 });
    peer.onHalfClose = () => {};
    peer.onCall = ({ type }, served) =>
      type === 'CLOSE' && peer.callsOf('CLOSE').length === 1 ? served.finish(14) : { timestamp: 1 };
    await bridge.start();
    const closed = bridge.close();
    await until(() => peer.streams[0]?.isHalfClosed);
    await sleep(50);
    expect([peer.messages.map(describeMessage), peer.callsOf('CLOSE')]).toEqual([['start 0', 'commit 0'], []]);

    peer.streams[0].finish();
    await until(() => peer.callsOf('CLOSE').length === 2 && peer.calls.at(-1).type === 'HEARTBEAT');
    expect(await peer.transmit(start(0), data(0, 'late'), commit(0))).toMatchObject({ status: 0 });
    const { timestamp } = await peer.call('CLOSE');
    await until(() => peer.callsOf('CLOSE').length === 3);
    expect(await peer.call('CLOSE')).toMatchObject({ code: OK, timestamp });
    await closed;
  });

  it("still gets the verdict on a block when the peer's CLOSE overtakes it", async () => {
    const { bridge, peer } = await connectToPeer({ role: 'leader' });
    peer.onBlock = () => peer.call('CLOSE').then(() => outcome(0));
    await bridge.start();
    expect(await bridge.offerBlock('')).toBe(true);
    expect((await failureOf(bridge.receive('x'))).code).toBe('NOT_SENT');
  });
});

describe('a gateway', () => {
  it.each([
    [{}, 'partner:80', undefined],
    [{ host: 'egress.example' }, 'egress.example', 'partner:80'],
    [{ host: 'egress.example', domain: 'fl.example' }, 'egress.example', 'partner:80.fl.example'],
  ])('with %j gets every call, with the authority %s and the x-host %s', async (variables, authority, xHost) => {
    const gateway = await Peer.listen();
    const options = { role: 'leader', peer: 'partner:80', gateway: { url: `127.0.0.1:${gateway.port}`, ...variables } };
    const { bridge } = await connectToPeer(options, gateway);
    await bridge.start();
    await bridge.offerBlock('a');
    await until(() => gateway.streams.length > 0);
    for (const { headers } of [...gateway.calls, ...gateway.blocks, ...gateway.streams]) {
      expect([headers[':authority'], headers['x-host']]).toEqual([authority, xHost]);
    }
  });

  it('is passed by for localhost and IP addresses, and takes a service name without a port', () => {
    const gateway = { url: 'egress:8080', host: 'egress.example' };
    for (const host of ['localhost', '10.1.2.3']) {
      expect(routeTo(`${host}:7`, gateway)).toEqual({
        address: { host, port: 7 },
        authority: `${host}:7`,
        headers: {},
      });
    }
    expect(routeTo('partner:7').address).toEqual({ host: 'partner', port: 7 });
    expect(routeTo('job-worker-0', gateway)).toMatchObject({
      address: { host: 'egress' },
      headers: { 'x-host': 'job-worker-0' },
    });
  });
});
