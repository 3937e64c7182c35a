import { expect, test, vi } from 'vitest';
import { helloOf } from '../../../src/link/transport/native/greeting.js';
import { SessionDriver } from '../../../src/link/transport/native/session-driver.js';
import { linkSettings } from '../../../src/link/transport/net/settings.js';

/** A connected driver whose time, alarm and lanes are in the test's hands. */
function connectedDriver() {
  const world = { nowMs: 0, bytesRead: 0, onFailure: vi.fn() };
  const pending = [];
  const flush = () => pending.splice(0).forEach((action) => action());
  const clock = {
    nowMs: () => world.nowMs,
    after: (_delayMs, action) => ((world.ring = () => (action(), flush())), () => {}),
    soon: (action) => pending.push(action),
  };
  const settings = { ...linkSettings({ role: 'leader' }), heartbeatTimeoutMs: 30_000 };
  const driver = new SessionDriver(settings, clock, world);
  const peer = helloOf(linkSettings({ role: 'follower' }), 'peer');
  const lane = {
    origin: 'dialled',
    canWrite: () => true,
    bytesRead: () => world.bytesRead,
    write() {},
    end() {},
    destroy() {},
  };
  const [events] = ['in', 'out'].map((direction) => driver.attach({ ...lane, direction }, peer));
  flush();
  const handshake = { call: { id: 1, type: 'CONNECT' }, reply: { id: 1, code: 0 } };
  events.onFrame(() => ({ acked: 0, released: 0, firstSeq: 0, parts: [], ...handshake }));
  flush();
  return { world, driver };
}

test('after a stall of its own, a party reads its sockets before it judges the peer', () => {
  const { world, driver } = connectedDriver();
  world.nowMs = 100_000;
  world.ring();
  world.bytesRead = 50;
  world.ring();
  expect([driver.state().state, driver.laneCount]).toEqual(['READY', 2]);
});

test('if nothing is waiting there, the peer is lost, and is remembered', () => {
  const { world, driver } = connectedDriver();
  world.nowMs = 100_000;
  world.ring();
  world.ring();
  expect(world.onFailure).toHaveBeenCalledWith(expect.objectContaining({ code: 'PEER_LOST' }));
  expect(driver.settledPeer.identifier).toBe('peer');
});
