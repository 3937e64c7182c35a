import { expect, test } from 'vitest';
import { JobClient } from '../../src/index.js';
import { run } from '../support/cli.js';
import { serverPair } from './support.js';

test("a program's mistakes are refused with a code, and a job that never ran says why in its log", async () => {
  const pair = await (await serverPair()).start('leader');
  const { leader } = pair;
  const names = { dataset: 'loans', peerDataset: 'purchases' };
  const job = await leader.submit({ ...names, command: ['match'] });
  for (const [call, message] of [
    [async () => new JobClient(), /needs the --dir/],
    [() => leader.submit({ command: ['match'] }), /needs the names/],
    [() => leader.submit({ ...names, command: ['train', '--epochs', 3] }), /a list of texts/],
    [() => leader.wait(job), /by its id/],
    [() => leader.cancel(job), /by its id/],
    [() => leader.wait(job.id, { states: 'done' }), /must be a list/],
    [() => leader.wait(job.id, { states: ['finished'] }), /awaiting-approval, queued/],
    [() => leader.wait(job.id, { timeoutMs: '1m' }), /timeoutMs must be a number/],
  ])
    await expect(call()).rejects.toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(message) });

  await leader.cancel(job.id);
  expect((await leader.log(job.id, 0)).text).toMatch(/The job has ended: cancelled\. The leader cancelled it\.\n$/);
});

test('status and abort speak of no step for a server, which takes none', async () => {
  const { dirs } = await (await serverPair()).start('leader');
  expect((await run(['status', dirs.leader])).stdout).toMatch(/^State +running.*\nStarted /);
  expect((await run(['abort', dirs.leader])).stdout).toBe('The job was aborted.\n');
});
