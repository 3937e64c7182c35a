// The launchers in deploy/ray and deploy/spark, on real clusters of two hosts. Both engines listen on every interface
// and ask for no password, so they run only on hosts of the test's own.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { PROGRAM, endsOf, expectDone, start, until } from '../support/cli.js';
import { shellScript } from '../support/hosts.js';
import { scratch } from '../support/scratch.js';
import { linkTo, makeHosts } from './network.js';
import { parityRun } from './parity.js';
import { tool } from './tools.js';

const WORKER = /main\.js train /;

async function startRay({ bank1, bank2 }) {
  const home = scratch();
  // Without this file, Ray asks three clouds' metadata addresses where it is, even with its usage statistics off.
  fs.writeFileSync(path.join(home, 'ray_bootstrap_config.yaml'), '{}');
  const env = {
    HOME: home,
    RAY_ADDRESS: `${bank1.address}:6379`,
    RAY_USAGE_STATS_ENABLED: '0',
    // Otherwise Ray finds its own address by looking up the route to a public name server.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: '0',
  };
  const python = tool('ray', 'bin/python');
  const startNode = (host, ...flags) => {
    // That variable would also keep a node from joining, so this one process is told its address in another way.
    const program = `
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: "${host.address}"
main()`;
    const own = [`--node-ip-address=${host.address}`, '--num-cpus=1', '--object-store-memory=80000000'];
    return host.serve([python, '-uc', program, 'start', '--block', ...own, ...flags], /Ray runtime started/, env);
  };
  await startNode(bank1, '--head', '--include-dashboard=false', `--temp-dir=${home}`);
  await startNode(bank2, `--address=${env.RAY_ADDRESS}`);
  return { runtime: python, program: packagePath('deploy/ray/launch.py'), env };
}

async function startSpark({ bank1, bank2 }) {
  const [conf, python] = [scratch(), tool('spark', 'bin/python')];
  const settings = {
    master: 'spark://bank1:7077',
    'master.rest.enabled': false,
    'ui.enabled': false,
    'executor.memory': '512m',
    'scheduler.minRegisteredResourcesRatio': 1,
    'cores.max': 2,
  };
  const lines = Object.entries(settings).map(([name, value]) => `spark.${name} ${value}\n`);
  fs.writeFileSync(path.join(conf, 'spark-defaults.conf'), lines.join(''));
  const env = {
    JAVA_HOME: tool('spark', 'lib/jvm'),
    JAVA_TOOL_OPTIONS: '-XX:TieredStopAtLevel=1 -XX:+UseSerialGC',
    PYSPARK_PYTHON: python,
    SPARK_CONF_DIR: conf,
    SPARK_LOCAL_DIRS: scratch(),
  };
  const startDaemon = (host, ready, name, ...args) =>
    host.serve([tool('spark', 'bin/spark-class'), `org.apache.spark.deploy.${name}`, ...args], ready, env);
  await startDaemon(bank1, /New state: ALIVE/, 'master.Master');
  const startWorker = (host) =>
    startDaemon(
      host,
      /Successfully registered/,
      'worker.Worker',
      '--cores',
      '1',
      '--work-dir',
      scratch(),
      settings.master,
    );
  await Promise.all([bank1, bank2].map(startWorker));
  return { runtime: tool('spark', 'bin/spark-submit'), program: packagePath('deploy/spark/launch.py'), env };
}

// A cluster is slow to start, so each has one test.
test.each([
  ['Ray', startRay],
  ['Spark', startSpark],
])(
  'workers on %s follow PyTorch, pass on a failure, and end with their driver',
  async (_, startEngine) => {
    const hosts = await makeHosts('bank1', 'bank2', 'shop');
    const engine = await startEngine(hosts);
    const link = await linkTo('shop:5000');
    const fedbridge = shellScript(`exec '${process.execPath}' '${PROGRAM}' "$@"`);
    const startLeader = (flags) =>
      start([{ workers: 2, fedbridge }, '--', 'train', { ...link.leader, ...flags }], {
        ...engine,
        prefix: hosts.bank1.prefix,
      });
    const workersOnEach = () => [hosts.bank1, hosts.bank2].map((host) => host.processes(WORKER).length).join();

    const parity = parityRun();
    const leader = startLeader(parity.leader);
    const follower = start(['launch', { workers: 2 }, '--', 'train', { ...link.follower, ...parity.follower }], {
      prefix: hosts.shop.prefix,
    });
    expect((await leader.exited).code, leader.stderr).toBe(0);
    const ends = expectDone(await endsOf({ leader, follower }));
    expect(ends.follower.stderr).toContain('Training with 2 workers');
    expect(ends.leader.stdout).toContain(parity.leader.out);
    parity.expectLosses();

    const { code, stdout, stderr } = await startLeader({ data: 'missing.csv' }).exited;
    expect(code, stderr).toBe(2);
    expect(stdout + stderr).toMatch(/error: .*missing\.csv/);

    const doomed = startLeader();
    await until(() => workersOnEach() === '1,1');
    process.kill(-doomed.pid, 'SIGKILL');
    await until(() => workersOnEach() === '0,0');
  },
  400_000,
);
