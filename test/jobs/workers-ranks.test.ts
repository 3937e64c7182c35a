import { expect, test } from 'vitest';
import { withOwnAddresses, withScheduledRank } from '../../src/cli/flags/ranks.js';

test.each([
  [{}, { OMPI_COMM_WORLD_RANK: '2', OMPI_COMM_WORLD_SIZE: '4', SLURM_PROCID: '0', SLURM_STEP_NUM_TASKS: '1' }, [2, 4]],
  [{}, { PMI_RANK: '2', PMI_SIZE: '4', SLURM_PROCID: '0', SLURM_STEP_NUM_TASKS: '1' }, [2, 4]],
  [{}, { SLURM_PROCID: '1', SLURM_STEP_NUM_TASKS: '3' }, [1, 3]],
  [{}, { SLURM_PROCID: '0', SLURM_NTASKS: '3' }, [undefined, undefined]],
  [{ workers: 5 }, { JOB_COMPLETION_INDEX: '4' }, [4, 5]],
  [{ workerRank: 1 }, { OMPI_COMM_WORLD_RANK: '2', OMPI_COMM_WORLD_SIZE: '4' }, [1, undefined]],
])('the rank from %j and %j', (flags, env, expected) => {
  const { workerRank, workers } = withScheduledRank(flags, env);
  expect([workerRank, workers]).toEqual(expected);
});

test.each([
  ['host:5000', 'host:5002'],
  ['[::1]:5000', '[::1]:5002'],
  ['shop-{rank}.shop:5000', 'shop-2.shop:5000'],
  ['a:1, b:2, c:3', 'c:3'],
])('rank 2 of 3 takes %s as %s', (peer, own) => {
  expect(withOwnAddresses({ peer, listen: '6000', workers: 3, workerRank: 2 }, {})).toMatchObject({
    peer: own,
    listen: '6002',
  });
});

test("a lone worker with a rank, as beside Fedlearner's, keeps its ports", () => {
  expect(withOwnAddresses({ peer: 'host:5000', workerRank: 2 }, {}).peer).toBe('host:5000');
});

test('a short list, and a missing port, are refused', () => {
  expect(() => withOwnAddresses({ peer: 'a:1,b:2', listen: false, workers: 3 }, {})).toThrow('too few for 3 workers');
  expect(() => withOwnAddresses({ peer: 'a:1', workers: 3 }, {})).toThrow('give --listen a port');
});

test("the master is on Slurm's first node, at a port that all ranks agree on", () => {
  const env = { SLURM_STEP_NUM_NODES: '4', SLURM_STEP_NODELIST: 'node[07-09,12],spare' };
  const [first, second] = [0, 1].map(
    (workerRank) => withOwnAddresses({ role: 'leader', listen: '6000', workers: 2, workerRank }, env).masterAddr,
  );
  expect(first).toMatch(/^node07:\d+$/);
  expect(second).toBe(first);
});
