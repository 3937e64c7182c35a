// What every job gets from the runner, here through the library.
import { expect, test } from 'vitest';
import { predict, train } from '../../src/index.js';
import { runJob } from '../../src/jobs/common/run-job.js';
import { serveJob } from '../../src/jobs/serve/serve.js';
import { abortJob, findJobDirectory, readStatus } from '../../src/run/control/control-client.js';
import { until } from '../support/cli.js';
import { pairOptions } from '../support/pair.js';
import { merged, writeTables } from '../support/tables.js';
import { QUICK, expectError, predictBoth, scoring, sharedRun, startJob } from './support.js';

const trained = sharedRun({ leader: QUICK });
const statusOf = async (path) => readStatus(await findJobDirectory(path)).catch(() => undefined);

test.each([
  ['train', train, () => writeTables(), 'out'],
  ['predict', predict, () => scoring(trained), 'from'],
  ['serve', (options) => runJob(serveJob, options), () => scoring(trained), 'from'],
])('%s answers status and abort', async (_, job, settings, place) => {
  const { follower } = await pairOptions(merged(settings()));
  const ending = startJob(job, follower);
  await until(async () => (await statusOf(follower[place]))?.phase === 'connecting');
  expect(await abortJob(await findJobDirectory(follower[place]), { graceMs: 60_000 })).toMatch(/was aborted/);
  expectError(await ending, 'ABORTED', /fedbridge abort/);
  expect(await statusOf(trained.follower.out)).toMatchObject({ state: 'done', step: 10 });
});

test("another job's option draws a warning", async () => {
  const { logs } = await predictBoth(trained, trained, { leader: { labelEpsilon: 1 } });
  expect(logs.leader).toContain('predict() has no use for the option labelEpsilon.');
});
