import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Command } from 'commander';
import { runDirectoryOf } from '../../jobs/options.js';
import type { TrainOptions } from '../../jobs/options.js';
import { RUN_FILES } from '../../run/store/files.js';
import { checkTrainOptions, trainInLockedDirectory, workForRankZero } from '../../jobs/train/train.js';
import { closingSummary } from '../../observe/closing-summary.js';
import { controlled } from '../controlled.js';
import { isLaterRank, jobOptionsOf } from '../job-options.js';
import { printLines, watched } from '../watching.js';

export async function run(command: Command): Promise<number> {
  let closing: string[] = [];
  const exitCode = await watched(command, async (watch) => {
    const options = jobOptionsOf<TrainOptions>(command);
    checkTrainOptions(options);
    if (isLaterRank(options)) return workForRankZero({ ...options, ...watch });
    const dir = runDirectoryOf(options);
    await controlled(dir, watch, async (control) => {
      const summary = await trainInLockedDirectory({ ...options, ...control });
      await refreshReport(dir);
      closing = closingSummary(summary, dir);
    });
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
