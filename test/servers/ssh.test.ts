// `launch --host-discovery-script` through real sshd, with each host in a network namespace of its own.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { expectLosses, joinedData, lossesOf, trainAlone } from '../jobs/workers-support.js';
import { endsOf, expectDone, metricsOf, start, until } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { discoveryScript } from '../support/hosts.js';
import { linkTo, makeHosts } from './network.js';
import { parityRun } from './parity.js';

const WORKER = /main\.js train .*--worker-rank/s;
const OURS = /main\.js train|agent\.js/;

/** Hosts that run sshd with keys of the test's own, and `login`, where the launchers run. */
async function sshCluster(...names) {
  const dir = scratch();
  const hosts = await makeHosts('login', ...names);
  const file = (name, lines, mode) => fs.writeFileSync(path.join(dir, name), `${lines.join('\n')}\n`, { mode });
  for (const key of ['host', 'user']) execFileSync('ssh-keygen', ['-qt', 'ed25519', '-N', '', '-f', `${dir}/${key}`]);
  file('known_hosts', [`* ${fs.readFileSync(`${dir}/host.pub`, 'utf8')}`]);
  file('ssh_config', [`IdentityFile ${dir}/user`, 'IdentitiesOnly yes', `UserKnownHostsFile ${dir}/known_hosts`]);
  // The launcher runs plain `ssh`, which reads no variable for its configuration.
  file('ssh', ['#!/bin/sh', `exec /usr/bin/ssh -F ${dir}/ssh_config "$@"`], 0o755);
  file('sshd_config', [
    ...[`HostKey ${dir}/host`, `AuthorizedKeysFile ${dir}/user.pub`, 'AuthenticationMethods publickey'],
    ...['StrictModes no', 'PidFile none', 'DisableForwarding yes', 'PermitUserRC no'],
    `SetEnv HOME=${dir} ORT_DISABLE_TELEMETRY=1`,
  ]);
  // Login scripts print things, and not always whole lines.
  file('.bashrc', ['printf Welcome']);

  async function startSshd(name) {
    const flags = ['-De', '-f', `${dir}/sshd_config`, '-o', `ListenAddress=${hosts[name].address}`];
    await hosts[name].serve(['/usr/sbin/sshd', ...flags], /Server listening/);
  }
  const launch = (own, flags, cwd, env) =>
    start(['launch', own, '--', 'train', flags], {
      prefix: hosts.login.prefix,
      cwd,
      env: { PATH: `${dir}:${process.env.PATH}`, ...env },
    });
  return { hosts, startSshd, launch };
}

/** A leader on the hosts of a script, and a follower on `shop`, whose slow link makes the run outlast the test's changes. */
async function longRun(listing, own, leaderFlags) {
  const cluster = await sshCluster('bank1', 'bank2', 'bank3', 'shop');
  const { shop } = cluster.hosts;
  await shop.limitRate('100kbit');
  const { leader, follower } = joinedData([400]);
  const shared = { align: 'ordered', epochs: 40, batchSize: 16, checkpointEvery: 7, lr: 0.0005 };
  const link = await linkTo('shop:5000');
  const out = scratch();
  const script = discoveryScript(listing);
  const both = { ...shared, heartbeatTimeout: 6, resetLimit: 50 };
  return {
    ...cluster,
    script,
    out,
    alone: () => trainAlone({ ...shared, leader, follower }),
    startLeader: () =>
      cluster.launch(
        { hostDiscoveryScript: script.path, hostCooldown: 1, workers: 2, ...own },
        { ...link.leader, ...both, ...leader, out, ...leaderFlags },
      ),
    startFollower: () =>
      start(['launch', { workers: 2 }, '--', 'train', { ...link.follower, ...both, ...follower, minWorkers: 1 }], {
        prefix: shop.prefix,
      }),
  };
}

const running = (hosts, pattern) => Object.values(hosts).flatMap((host) => host.processes(pattern));

test('3 workers a party, on two hosts each, follow PyTorch over TLS', async () => {
  const names = ['bank1', 'bank2', 'shop1', 'shop2'];
  const { hosts, startSshd, launch } = await sshCluster(...names);
  await Promise.all(names.map(startSshd));
  const link = await linkTo('shop1:5000,shop1:5001,shop2:5002');
  const parity = parityRun();
  const cwd = path.join(scratch(), `it's $HOME; "a" \`b\``);
  fs.mkdirSync(cwd);
  const copy = `$(touch touched) 'model' *;\n.onnx`;
  fs.copyFileSync(parity.leader.model, path.join(cwd, copy));
  const env = { FEDBRIDGE_TOKEN: 'a secret of both parties' };
  const party = (role, listing, extra) =>
    launch(
      { hostDiscoveryScript: discoveryScript(listing).path },
      { ...link[role], ...parity[role], ...extra },
      cwd,
      env,
    );

  const leader = party('leader', 'bank1\r\n\r\nbank2:2\r\nbank1\r\n', { model: copy });
  await leader.says(/(started on[^]*){3}/);
  await until(() => running(hosts, WORKER).length === 3);
  expect([hosts.bank1, hosts.bank2].map((host) => host.processes(WORKER).length)).toEqual([1, 2]);
  const variables = fs.readFileSync(`/proc/${hosts.bank2.processes(WORKER)[0].pid}/environ`, 'utf8');
  const [, clusterToken] = /FEDBRIDGE_CLUSTER_TOKEN=(\w{64})/.exec(variables);
  expect(variables).toContain(env.FEDBRIDGE_TOKEN);
  expect(running(hosts, new RegExp(`${clusterToken}|${env.FEDBRIDGE_TOKEN}`))).toEqual([]);

  const ends = expectDone(await endsOf({ leader, follower: party('follower', 'shop1:2\nshop2:1') }));
  expect(ends.leader.stderr).toContain('Training with 3 workers');
  expect(ends.leader.stdout).toContain(parity.leader.out);
  expect(ends.leader.stdout).not.toContain('Welcome');
  parity.expectLosses();
  expect(fs.readdirSync(cwd)).toEqual([copy]);
  await until(() => running(hosts, OURS).length === 0);
});

test('hosts that fail, come, are cut off and go leave the losses as they were', async () => {
  const { hosts, startSshd, script, out, alone, startLeader, startFollower } = await longRun(
    'bank1\nbank2',
    { minWorkers: 1 },
    { fresh: true },
  );
  await startSshd('bank1');
  const leader = startLeader();
  const after = async (change, pattern) => {
    const seen = leader.stderr.length;
    await change();
    await until(
      () => pattern.test(leader.stderr.slice(seen)),
      () => `${pattern} in:\n${leader.stderr}`,
    );
  };
  await leader.says(/bank2 could not start: .*refused\. The host cools down for 1 s[^]*cools down for 2 s/);
  await Promise.all(['bank2', 'bank3'].map(startSshd));
  const follower = startFollower();
  await leader.says(/Rank 1 started on bank2[^]*Training with 2 workers/);
  await until(() => metricsOf(out).length > 20);

  script.lists('bank1\nbank2\nbank3');
  await after(() => hosts.bank2.setLink('down'), /Rank 1 on bank2 was lost[^]*Rank 1 started on bank3/);
  expect(hosts.bank2.processes(WORKER)).toEqual([]);
  await hosts.bank2.setLink('up');
  await after(
    () => script.lists('bank2\nbank3'),
    /Stopping rank 0[^]*Rank 0 started on bank[23][^]*Resuming from step [1-9]/,
  );
  expect(hosts.bank1.processes(WORKER)).toEqual([]);

  await hosts.shop.limitRate('1gbit');
  expectDone(await endsOf({ leader, follower }));
  expectLosses(out, lossesOf((await alone()).leader), 1e-3);
}, 240_000);

test('a launcher that is stopped has a checkpoint taken, and one that is killed leaves no worker', async () => {
  const { hosts, startSshd, out, startLeader, startFollower } = await longRun('bank1\nbank2');
  await Promise.all(['bank1', 'bank2'].map(startSshd));
  const banks = [hosts.login, hosts.bank1, hosts.bank2];
  const first = startLeader();
  startFollower();
  await until(() => metricsOf(out).length > 20);
  first.kill('SIGTERM');
  expect((await first.exited).code).toBe(143);
  const lastStep = metricsOf(out).length;

  const leader = startLeader();
  await leader.says(new RegExp(`Resuming from step ${lastStep}\\b`));
  expect(running(banks, WORKER)).toHaveLength(2);
  leader.kill('SIGKILL');
  await until(() => running(banks, OURS).length === 0);
  expect(metricsOf(out).length).toBeLessThan(1000);
});

test('the start names the hosts that are missing', async () => {
  const { hosts, startSshd, launch } = await sshCluster('bank1', 'bank2');
  await startSshd('bank2');
  const flags = { ...(await linkTo('login:5000')).leader, startTimeout: 6 };
  const own = { hostDiscoveryScript: discoveryScript('bank1\nbank2\nunknown').path, workers: 2 };
  const { code, stderr } = await launch(own, flags).exited;
  expect(code, stderr).toBe(138);
  expect(stderr).toMatch(
    /error: Waited 6 s for hosts for 2 workers.* Missing: bank1 \(.*refused\), unknown \(.*resolve/,
  );
  await until(() => running(hosts, OURS).length === 0);
});
