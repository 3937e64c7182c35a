import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import type { Command } from 'commander';
import { runJob } from '../../jobs/common/run-job.js';
import { trainJob } from '../../jobs/train/train.js';
import { closingSummary } from '../../observe/closing-summary.js';
import { runDirectoryOf } from '../../options/training.js';
import type { JobObserver } from '../../run/events.js';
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
      observe: withQuickerCompiling(watch.observe),
      onResult: async (done) => done && refreshReport(dir),
    });
    if (summary) closing = closingSummary(summary, dir);
  });
  if (closing.length > 0) printLines(...closing);
  return exitCode;
}

/**
 * A network's step passes through hundreds of small functions, and V8 spends seconds of CPU on compiling each with all
 * that it calls. With less inlining the loop warms up sooner and ends as fast. Reading, matching and trees come before
 * such a step or have none, so they keep V8's own limit.
 */
function withQuickerCompiling(observe: JobObserver): JobObserver {
  let isSet = false;
  return (event) => {
    if (!isSet && event.kind === 'step' && !event.isRound) {
      isSet = true;
      setFlagsFromString('--max-inlined-bytecode-size-cumulative=150');
    }
    observe(event);
  };
}

async function refreshReport(dir: string): Promise<void> {
  const changedAtMs = async (name: string): Promise<number> =>
    (await stat(join(dir, name)).catch(() => undefined))?.mtimeMs ?? 0;
  if ((await changedAtMs(RUN_FILES.report)) >= (await changedAtMs(RUN_FILES.summary))) return;
  const { writeReport } = await import('../../observe/report/write-report.js');
  await writeReport(dir);
}
