// Both parties under Open MPI's `mpirun`, which alone tells each worker its rank and their number.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import path from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { commandPair, endsOf, expectDone, metricsOf, readJson } from '../support/cli.js';
import { fixture, scratch } from '../support/scratch.js';

const { epochs, batchSize, runs } = readJson(fixture('parity', 'expected.json'));

const IS_ROOT = process.getuid() === 0;
let enterNetwork;

// mpirun listens on every interface, whatever oob_tcp_if_include says, so it gets a network that has only loopback.
beforeAll(async () => {
  const asUser = IS_ROOT ? [] : ['--map-current-user', '--keep-caps'];
  const holder = spawn('unshare', [...asUser, '--net', 'sh', '-c', 'ip link set lo up && echo up && exec cat'], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const [first] = await Promise.race([once(holder.stdout, 'data'), once(holder, 'exit')]);
  expect(String(first), 'making a network namespace').toBe('up\n');
  enterNetwork = [
    'nsenter',
    `--target=${holder.pid}`,
    '--net',
    ...(IS_ROOT ? [] : ['--user', '--preserve-credentials']),
  ];
  return () => holder.stdin.end();
});

function startUnderMpi(pair, role, workers, flags) {
  const prefix = [
    ...enterNetwork,
    ...['mpirun', '-np', String(workers), '--oversubscribe', '--bind-to', 'none'],
    ...(IS_ROOT ? ['--allow-run-as-root'] : []),
  ];
  // Two that start at once race to make the same session directory.
  const party = pair.start(role, flags, { prefix, env: { TMPDIR: scratch() } });
  // Each worker has its own process group, which mpirun ends only if it is not killed outright.
  onTestFinished(() => (party.kill('SIGTERM'), party.exited));
  return party;
}

test.each([
  [2, 'sgd'],
  [3, 'adam'],
])('%i workers a party follow PyTorch with %s', async (workers, optimizer) => {
  const dir = scratch();
  const own = (role) => ({
    data: fixture('parity', `${role}.csv`),
    model: fixture('parity', `${role}.onnx`),
    out: path.join(dir, role),
  });
  const plan = { epochs, batchSize, noShuffle: true, validFraction: 0, optimizer, lr: runs[optimizer].optimizer.lr };
  const pair = await commandPair({ ports: workers, preprocess: 'none' });
  const leader = startUnderMpi(pair, 'leader', workers, { ...own('leader'), ...plan });
  const follower = startUnderMpi(pair, 'follower', workers, own('follower'));

  const ends = expectDone(await endsOf({ leader, follower }));
  expect(ends.leader.stderr).toContain(`Training with ${workers} workers`);
  const losses = metricsOf(own('leader').out).map(({ loss }) => loss);
  expect(losses).toEqual(runs[optimizer].losses.map((loss) => expect.closeTo(loss, 4)));
});

test("mpirun passes on a worker's exit code", async () => {
  const flags = { data: path.join(scratch(), 'missing.csv') };
  const { code, stderr } = await startUnderMpi(await commandPair({ ports: 2 }), 'leader', 2, flags).exited;
  expect(code, stderr).toBe(2);
  expect(stderr).toMatch(/missing\.csv/);
});
