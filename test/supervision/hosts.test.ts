import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { discoverHosts, parseListing } from '../../src/supervision/hosts/discovery.js';
import { HostPool } from '../../src/supervision/hosts/host-pool.js';
import { plan } from '../../src/supervision/hosts/placement.js';
import { commandOn } from '../../src/supervision/hosts/remote-worker.js';
import { shellScript } from '../support/hosts.js';
import { scratchFile } from '../support/scratch.js';

const listing = (text) => parseListing(text.replaceAll(' ', '\n'), 1);

describe('a discovery script', () => {
  const discover = (path, timeoutMs = 20_000) => discoverHosts({ path, defaultSlots: 3, timeoutMs });

  test('may print bare hosts, blanks, comments, Windows line ends and repeats', async () => {
    const file = scratchFile('\uFEFFb:2\r\n\r\n  a.example \r\n# spare\nb : 2\n10.0.0.1:0\n[fd00::1]:4');
    expect([...(await discover(shellScript(`cat '${file}'`)))].join(' ')).toBe('b,2 a.example,3 10.0.0.1,0 fd00::1,4');
  });

  test.each(['-v', 'a;b:1', '$(a)', 'a slots=2', 'a:', 'a:-1', 'a:1.5', 'a:1:2', 'fd00::1', '[1]:1'])(
    'may not print %s',
    (line) => expect(() => parseListing(line, 1)).toThrow(`it printed "${line}"`),
  );

  test.each([
    ['echo a:1; echo a:2', /lists a twice, with 1 and with 2 slots/],
    ['echo a:1; echo no quota >&2; exit 3', /script\.sh failed: it exited with 3 \(no quota\)\.$/],
    ['yes a', /printed over 1 MiB/],
    ['sleep 100 & sleep 100', /did not end within 50 ms/, 50],
  ])('fails by name with %s', (body, pattern, timeoutMs) =>
    expect(discover(shellScript(body), timeoutMs)).rejects.toThrow(pattern),
  );

  test('may leave a daemon behind', async () => {
    expect((await discover(shellScript('sleep 5 >/dev/null & echo a'), 4000)).size).toBe(1);
  });

  test('that cannot be run says why', async () => {
    const file = scratchFile('#!/bin/sh\r\necho a\r\n');
    await expect(discover(`${file}x`)).rejects.toThrow('no such file');
    await expect(discover(file)).rejects.toThrow('chmod +x');
    fs.chmodSync(file, 0o755);
    await expect(discover(file)).rejects.toThrow('Windows line ends');
  });
});

describe('a host that fails', () => {
  test('cools down for twice as long each time, up to a limit, and is forgiven after working for long', () => {
    const pool = new HostPool(10);
    pool.update(listing('a b'));
    let nowMs = 0;
    for (const expected of [10, 20, 40, 80, 160, 320, 320]) {
      expect(pool.handleFailure('a', '', nowMs)).toBe(expected);
      expect(pool.handleFailure('a', '', nowMs + 1)).toBe(expected - 1);
      nowMs += expected;
      expect([pool.usable(nowMs - 1).has('a'), pool.usable(nowMs).has('a')]).toEqual([false, true]);
    }
    pool.handleStart('a');
    expect(pool.handleFailure('a', '', nowMs + 321)).toBe(10);
  });

  test('is named, as are those that have left or are silent', () => {
    const pool = new HostPool(10);
    pool.update(listing('a b c d'));
    pool.update(listing('a:2 b d'));
    pool.handleFailure('b', 'refused', 0);
    expect(pool.describe(['d'])).toBe(
      'The script lists a:2, b:1, d:1. Missing: d (no answer yet), b (refused), c (no longer listed).',
    );
  });
});

describe('placement', () => {
  /** A rank is written as `running@a`, or as its phase alone. */
  function moves(ranks, hosts, { cooling, ...more } = {}) {
    const states = ranks.split(' ').map((rank) => ({ phase: rank.split('@')[0], host: rank.split('@')[1] }));
    const usable = listing(hosts);
    usable.delete(cooling);
    const { stop, start } = plan({ ranks: states, listed: listing(hosts), usable, minWorkers: 1, ...more });
    return [...stop.map((rank) => `stop ${rank}`), ...start.map(({ rank, host }) => `${rank}@${host}`)].join(' ');
  }

  test.each([
    ['waits for the minimum', 'vacant vacant vacant', 'a:2', { minWorkers: 3 }, ''],
    ['starts rank 0 first', 'vacant vacant', 'a b', {}, '0@a'],
    ['waits until rank 0 is there', 'starting@a vacant', 'a b', {}, ''],
    ['fills the hosts in order, up to the maximum', 'running@a vacant vacant', 'a:2 b:5', {}, '1@a 2@b'],
    ['returns a rank to its host', 'running@a vacant@c', 'a b c', {}, '1@c'],
    ['passes over a host that cools down', 'running@a vacant@b', 'a b c', { cooling: 'b' }, '1@c'],
    ["leaves that host's other workers alone", 'running@a running@b', 'a b c', { cooling: 'b' }, ''],
    ['stops what has no slot', 'running@a running@a running@b', 'a', {}, 'stop 1 stop 2'],
    ['does not reuse a slot until it is empty', 'running@a vacant stopping@b', 'a b', {}, ''],
    ['closes a gap in the ranks', 'running@a vacant running@c', 'a c', {}, 'stop 2'],
    ['leaves a gap below the minimum', 'running@a vacant running@c', 'a c', { minWorkers: 3 }, ''],
    ['leaves a gap whose worker may be alive', 'running@a held running@c', 'a c', {}, ''],
    ['makes room for rank 0', 'vacant@a running@b', 'b', {}, 'stop 1'],
    ['lets rank 0 wait for its host', 'vacant@a running@b', 'a b c', { cooling: 'a', masterHost: 'a' }, ''],
  ])('%s', (_, ranks, hosts, more, expected) => expect(moves(ranks, hosts, more)).toBe(expected));

  test('opens no more connections at once than sshd takes', () => {
    expect(moves(`running@a${' vacant'.repeat(20)}`, 'a:64').split(' ')).toHaveLength(8);
  });
});

test.each([
  ['localhost', 'rsh', ['node', "it's"]],
  ['127.0.0.2', undefined, ['node', "it's"]],
  ['far', undefined, ['/bin/sh', '-c', 'ssh -T -o BatchMode=yes far "$@"', 'sh', 'node', "'it'\\''s'"]],
  ['far', 'exec -i {host} --', ['/bin/sh', '-c', 'exec -i far -- "$@"', 'sh', 'node', "'it'\\''s'"]],
])('the command for %s through %s', (host, remoteShell, expected) => {
  expect(commandOn(host, ['node', "it's"], remoteShell)).toEqual(expected);
});
