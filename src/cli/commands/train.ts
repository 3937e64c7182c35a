import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Command } from 'commander';
import { runJob } from '../../jobs/common/run-job.js';
import { trainJob } from '../../jobs/train/train.js';
import { closingSummary } from '../../observe/closing-summary.js';
import { runDirectoryOf } from '../../options/training.js';
import { RUN_FILES } from '../../run/store/files.js';
import { jobOptionsOf } from '../flags/job-options.js';
import { printLines, watched } from '../terminal/watching.js';

export async function run(command: Command): Promise<number> {
  let closing: string[] = [];
  const exitCode = await watched(command, async (watch) => {
    const options = jobOptionsOf(command);
    const dir = runDirectoryOf(options);
    const summary = await runJob(trainJob, {
      ...options,
      ...watch,
      onResult: async (done) => done && refreshReport(dir),
    });
    if (summary) closing = closingSummary(summary, dir);
  });
  if (closing.length > 0) printLines(...closing);
  return exitCode;
}

async function refreshReport(dir: string): Promise<void> {
  const changedAtMs = async (name: string): Promise<number> =>
    (await stat(join(dir, name)).catch(() => undefined))?.mtimeMs ?? 0;
  if ((await changedAtMs(RUN_FILES.report)) >= (await changedAtMs(RUN_FILES.summary))) return;
  const { writeReport } = await import('../../observe/report/write-report.js');
  await writeReport(dir);
}
