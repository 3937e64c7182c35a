// The shipped configuration in a current nginx, with only its addresses changed.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { expect, onTestFailed, onTestFinished, test, vi } from 'vitest';
import { FedbridgeError } from '../../src/core/errors.js';
import { packagePath } from '../../src/core/package-path.js';
import { generateKeyPair } from '../../src/jobs/keygen.js';
import { ping } from '../../src/link/transport/ping.js';
import { linkSettings } from '../../src/link/transport/net/settings.js';
import { startServers } from '../server/support.js';
import { connectParty, exchange, failureOf } from '../support/pair.js';
import { freePorts } from '../support/ports.js';
import { scratch } from '../support/scratch.js';
import { IS_ROOT } from './network.js';
import { tool } from './tools.js';

const MiB = 2 ** 20;
const SHIPPED = fs.readFileSync(packagePath('deploy/nginx/fedbridge.conf'), 'utf8');
const local = (port) => `127.0.0.1:${port}`;

const site = (front, back, text = SHIPPED) =>
  text.replaceAll('listen 8443', `listen ${local(front)}`).replace(local(50051), local(back));

/** Everything that nginx writes stays in a scratch directory. */
async function startNginx(sites, mainLines = '') {
  const dir = scratch();
  // As root, this build would look for a group called nobody, which Debian lacks.
  const user = IS_ROOT ? 'user nobody nogroup;' : '';
  const temporary = ['client_body', 'proxy', 'fastcgi', 'scgi', 'uwsgi'].map((name) => `${name}_temp_path ${name};`);
  fs.writeFileSync(
    path.join(dir, 'nginx.conf'),
    `${mainLines} daemon off; ${user} pid nginx.pid; lock_file nginx.lock; error_log stderr notice;
     events {} http { access_log off; ${temporary.join(' ')}\n${sites.join('\n')} }`,
  );
  const child = spawn(tool('nginx', 'sbin/nginx'), ['-p', dir, '-c', 'nginx.conf', '-e', 'stderr']);
  await once(child, 'spawn');
  let log = '';
  child.stderr.on('data', (text) => (log += text));
  const closed = once(child, 'close');
  onTestFinished(() => (child.kill('SIGTERM'), closed));
  onTestFailed(() => console.error(log.slice(-3000)));
  const workers = () => log.match(/start worker process \d/g)?.length ?? 0;
  await vi.waitFor(() => expect(workers()).toBe(1), 10_000);
  // Such as of a directive that is deprecated.
  expect(log).not.toContain('[warn]');
  return {
    async reload() {
      const before = workers();
      child.kill('SIGHUP');
      await vi.waitFor(() => expect(log.match(/gracefully shutting down/g)).toHaveLength(before), 10_000);
    },
  };
}

/** Each party that listens stands behind nginx. */
async function pairThroughNginx({ dials = 'both', mainLines, ...shared }) {
  const first = await freePorts(4);
  const nginx = await startNginx([site(first + 2, first), site(first + 3, first + 1)], mainLines);
  const options = (role, own, peer) => ({
    role,
    listen: dials === role ? false : local(own),
    peer: dials === role || dials === 'both' ? local(peer) : undefined,
    startTimeoutMs: 20_000,
    ...shared,
  });
  const [leader, follower] = await Promise.all([
    connectParty(options('leader', first, first + 3)),
    connectParty(options('follower', first + 1, first + 2)),
  ]);
  return { nginx, leader, follower };
}

async function exchangeAcrossReload(pair, isDone = () => true) {
  let hasReloaded = false;
  await exchange(pair, 20 * MiB);
  const reloading = pair.nginx.reload().finally(() => (hasReloaded = true));
  for (let round = 0; round < 200 && !(hasReloaded && isDone()); round++) await exchange(pair, 2 * MiB, round);
  await reloading;
  await exchange(pair, 2 * MiB);
  await Promise.all([pair.leader.close(), pair.follower.close()]);
}

const SETUPS = [{ dials: 'both' }, { dials: 'leader' }, { dials: 'follower' }, { protocol: 'fedlearner' }];

test.each(SETUPS)('a reload leaves the streams running: %o', async (setup) => {
  const pair = await pairThroughNginx(setup);
  await exchangeAcrossReload(pair);
  expect([pair.leader.state().resends, pair.follower.state().resends]).toEqual([0, 0]);
});

test.each(SETUPS)('a reload that ends the old workers loses nothing: %o', async (setup) => {
  const pair = await pairThroughNginx({ ...setup, mainLines: 'worker_shutdown_timeout 100ms;' });
  const hasRedialled = () => pair.leader.state().reconnects > 0;
  await exchangeAcrossReload(pair, hasRedialled);
  expect(hasRedialled()).toBe(true);
});

test.each(['leader', 'follower'])("a failure's reason passes when the %s dials", async (dials) => {
  const { leader, follower } = await pairThroughNginx({ dials });
  await follower.start();
  const failure = failureOf(follower.receive('x'));
  await leader.fail(new FedbridgeError('DIVERGED', 'NaN'));
  expect((await failure).message).toBe('The leader stopped: training diverged.');
});

test('ping names a proxy with nobody behind it, and then measures through it', async () => {
  const port = await freePorts(2);
  await startNginx([site(port, port + 1)]);
  const dialling = { role: 'follower', listen: false, peer: local(port) };
  await expect(ping(linkSettings({ ...dialling, startTimeoutMs: 500 }))).rejects.toThrow(/HTTP 502/);
  const listening = ping(linkSettings({ role: 'leader', listen: port + 1 }));
  expect((await ping(linkSettings(dialling))).bytesPerSecond).toBeGreaterThan(0);
  await listening;
});

test("nginx can end mutual TLS with keygen's files", async () => {
  const [port, dir] = [await freePorts(2), scratch()];
  const [own, peer, other] = await Promise.all(['own', 'peer', 'other'].map((name) => generateKeyPair(name, dir)));
  const withTls = SHIPPED.replace('listen 8443;', '').replace(/# (listen|ssl_)/g, '$1');
  await startNginx([site(port, port + 1, withTls.replaceAll('/etc/fedbridge', dir))]);
  const dial = ({ certPath, keyPath }, startTimeoutMs) => {
    const tls = { cert: certPath, key: keyPath, ca: own.certPath };
    return connectParty({ role: 'follower', listen: false, peer: local(port), tls, startTimeoutMs });
  };
  const leader = connectParty({ role: 'leader', listen: port + 1 });
  await expect(dial(other, 500)).rejects.toThrow(/HTTP 400/);
  await exchange({ follower: await dial(peer, 20_000), leader: await leader }, 2 * MiB);
});

test("job servers work through nginx's stream module", async () => {
  const streamModule = tool('nginx', 'lib/nginx/modules/ngx_stream_module.so');
  async function via(back) {
    const front = await freePorts(1);
    const stream = `stream { server { listen ${local(front)}; proxy_pass ${local(back)}; } }`;
    await startNginx([], `load_module ${streamModule}; ${stream}`);
    return front;
  }
  const pair = await startServers({ proxy: { via } });
  const ends = await pair.both(await pair.submit('train', '--epochs', 2));
  expect([ends.leader.state, ends.follower.state]).toEqual(['done', 'done']);
});
