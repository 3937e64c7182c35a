// Hosts for a test: a network namespace each, on one bridge, with no route beyond it and no name server.
import { spawn } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { createInterface } from 'node:readline';
import { expect, onTestFinished } from 'vitest';
import { generateKeyPair } from '../../src/jobs/keygen.js';
import { until } from '../support/cli.js';
import { scratch } from '../support/scratch.js';

export const IS_ROOT = process.getuid() === 0;

/** Both parties' flags for a link over TLS. The leader only dials, so its workers may run anywhere. */
export async function linkTo(peer) {
  const dir = scratch();
  const [bank, shop] = await Promise.all(['bank', 'shop'].map((name) => generateKeyPair(name, dir)));
  const tls = (own, other) => ({ tlsCert: own.certPath, tlsKey: own.keyPath, tlsCa: other.certPath });
  return {
    leader: { role: 'leader', noListen: true, peer, ...tls(bank, shop) },
    follower: { role: 'follower', listen: 5000, ...tls(shop, bank) },
  };
}

function processesIn(namespace) {
  const pids = fs.readdirSync('/proc').filter((name) => /^\d+$/.test(name));
  return pids.flatMap((pid) => {
    try {
      if (fs.readlinkSync(`/proc/${pid}/ns/net`) !== namespace) return [];
      return [{ pid: Number(pid), command: fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8').replaceAll('\0', ' ') }];
    } catch {
      return []; // It has just ended, or is another user's.
    }
  });
}

/** A shell in network and mount namespaces of its own. Its descriptor 3 stays open for as long as this process lives. */
function privateShell() {
  const asUser = IS_ROOT ? [] : ['--map-current-user', '--keep-caps'];
  const shell = spawn('unshare', [...asUser, '--net', '--mount', 'sh', '-e'], {
    env: { ...process.env, PATH: `${process.env.PATH}:/usr/sbin` },
    stdio: ['pipe', 'pipe', 'inherit', 'pipe'],
  });
  shell.stdin.on('error', () => {});
  onTestFinished(() => shell.stdio.forEach((stream) => stream?.destroy()));
  const lines = createInterface({ input: shell.stdout })[Symbol.asyncIterator]();
  /** Resolves to the one line that the commands must print. */
  return async (commands) => {
    shell.stdin.write(`${commands}\n`);
    const { value, done } = await lines.next();
    expect(done, `making network namespaces with:\n${commands}`).toBe(false);
    return value;
  };
}

/**
 * Resolves to a host for each name. `prefix` is a command under which another runs on that host. All hosts share the
 * files, and whatever still runs on them is killed when the current test ends.
 */
export async function makeHosts(...names) {
  const dir = scratch();
  const addressOf = (name) => `10.77.0.${names.indexOf(name) + 1}`;
  const hostLines = names.map((name) => `${addressOf(name)} ${name}\n`);
  fs.writeFileSync(path.join(dir, 'hosts'), `127.0.0.1 localhost\n${hostLines.join('')}`);
  fs.writeFileSync(path.join(dir, 'resolv.conf'), 'nameserver 127.0.0.1\n');
  const ask = privateShell();
  await ask(`
    for file in hosts resolv.conf; do mount --bind '${dir}'/$file /etc/$file; done
    mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/sshd
    ip link add hub type bridge; ip link set hub up; echo`);

  const hosts = {};
  for (const name of names) {
    const pid = await ask(`
      ip netns add ${name}; ip link add to-${name} type veth peer name eth0 netns ${name}
      ip link set to-${name} master hub up
      nsenter --net=/run/netns/${name} unshare --uts sh -ec '
        hostname ${name}; ip link set lo up; ip address add ${addressOf(name)}/24 dev eth0; ip link set eth0 up
        echo $$; exec cat' <&3 &`);
    const namespace = fs.readlinkSync(`/proc/${pid}/ns/net`);
    expect(namespace).not.toBe(fs.readlinkSync('/proc/self/ns/net'));
    const enter = `nsenter --target=${pid} --net --mount --uts${IS_ROOT ? '' : ' --user --preserve-credentials'}`;
    hosts[name] = {
      name,
      address: addressOf(name),
      prefix: ['sh', '-c', `exec ${enter} env -C "$PWD" "$@"`, 'sh'],
      /** Starts a server, and waits until its output matches. */
      async serve(command, ready, env) {
        const [program, ...args] = [...hosts[name].prefix, ...command];
        const server = spawn(program, args, {
          cwd: dir,
          env: { ...process.env, ...env },
          stdio: ['ignore', 'pipe', 'pipe'],
        });
        let log = '';
        for (const stream of [server.stdout, server.stderr]) stream.on('data', (text) => (log += text));
        await until(
          () => ready.test(log) || server.exitCode !== null,
          () => `${ready} in:\n${log}`,
        );
        expect(log).toMatch(ready);
      },
      processes: (pattern = /./) => processesIn(namespace).filter(({ command }) => pattern.test(command)),
      setLink: (state) => ask(`ip link set to-${name} ${state}; echo`),
      limitRate: (rate) => ask(`tc qdisc replace dev to-${name} root tbf rate ${rate} burst 16kb limit 1mb; echo`),
      /** Only the test has started processes in this namespace. */
      killAll() {
        for (const { pid } of processesIn(namespace)) {
          try {
            process.kill(pid, 'SIGKILL');
          } catch (caught) {
            if (caught.code !== 'ESRCH') throw caught;
          }
        }
      },
    };
    onTestFinished(hosts[name].killAll);
  }
  return hosts;
}
