// Both parties under Open MPI and under MPICH, which alone tell each worker its rank and their number. Both listen on
// every interface, whatever they are told, so they run on a host of the test's own.
import path from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { commandPair, endsOf, expectDone } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { IS_ROOT, makeHosts } from './network.js';
import { parityRun } from './parity.js';
import { tool } from './tools.js';

const LAUNCHERS = {
  'Open MPI': () => ['mpirun', '--oversubscribe', '--bind-to', 'none', ...(IS_ROOT ? ['--allow-run-as-root'] : [])],
  MPICH: () => [tool('mpich', 'bin/mpiexec')],
};

describe.each(Object.keys(LAUNCHERS))('%s', (name) => {
  function startUnderMpi(host, pair, role, workers, flags) {
    const prefix = [...host.prefix, ...LAUNCHERS[name](), '-n', String(workers)];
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
    const { node } = await makeHosts('node');
    const parity = parityRun(optimizer);
    const pair = await commandPair({ ports: workers });
    const leader = startUnderMpi(node, pair, 'leader', workers, parity.leader);
    const follower = startUnderMpi(node, pair, 'follower', workers, parity.follower);

    const ends = expectDone(await endsOf({ leader, follower }));
    expect(ends.leader.stderr).toContain(`Training with ${workers} workers`);
    parity.expectLosses();
  });

  test("passes on a worker's exit code", async () => {
    const { node } = await makeHosts('node');
    const flags = { data: path.join(scratch(), 'missing.csv') };
    const { code, stderr } = await startUnderMpi(node, await commandPair({ ports: 2 }), 'leader', 2, flags).exited;
    expect(code, stderr).toBe(2);
    expect(stderr).toMatch(/missing\.csv/);
  });
});
