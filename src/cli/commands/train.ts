import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Command } from 'commander';
import { FedbridgeError, toFedbridgeError } from '../../core/errors.js';
import { lockDirectory } from '../../job/directory-lock.js';
import { runDirectoryOf } from '../../job/options.js';
import type { TrainOptions } from '../../job/options.js';
import { RUN_FILES } from '../../job/store/files.js';
import type { Summary } from '../../job/summary.js';
import { checkTrainOptions, trainInLockedDirectory } from '../../job/train.js';
import { closingSummary } from '../../ops/closing-summary.js';
import { serveControl } from '../../ops/control.js';
import type { Ending } from '../../ops/control.js';
import { jobOptionsOf } from '../job-options.js';
import { printLines, watched } from '../watching.js';
import type { Watch } from '../watching.js';

export async function run(command: Command): Promise<number> {
  let closing: string[] = [];
  const exitCode = await watched(command, async (watch) => {
    const options = jobOptionsOf<TrainOptions>(command);
    checkTrainOptions(options);
    const dir = runDirectoryOf(options);
    const lock = await lockDirectory(dir);
    const summary = await trainUnderControl(dir, options, watch).finally(() => lock.release());
    closing = closingSummary(summary, dir);
  });
  if (closing.length > 0) printLines(...closing);
  return exitCode;
}

/** Answers `fedbridge status` and `fedbridge abort` while the job runs, and leaves word of how it ended. */
async function trainUnderControl(dir: string, options: TrainOptions, watch: Watch): Promise<Summary> {
  const abort = new AbortController();
  const control = await serveControl(dir, {
    onAbort: () => abort.abort(new FedbridgeError('ABORTED', 'Aborted by fedbridge abort.')),
  });
  const { logger } = watch;
  const warn = (message: string): void => {
    control.noteError(message);
    logger.warn(message);
  };
  try {
    const summary = await trainInLockedDirectory({
      ...options,
      ...watch,
      signal: abort.signal,
      logger: { debug: (text) => logger.debug(text), info: (text) => logger.info(text), warn, error: warn },
      observe(event) {
        watch.observe(event);
        control.observe(event);
      },
    });
    await refreshReport(dir);
    await control.close({ state: 'done' });
    return summary;
  } catch (caught) {
    const { code, message } = toFedbridgeError(caught);
    const states: Partial<Record<string, Ending['state']>> = { ABORTED: 'aborted', INTERRUPTED: 'interrupted' };
    await control.close({ state: states[code] ?? 'failed', message }).catch(() => {});
    throw caught;
  }
}

async function refreshReport(dir: string): Promise<void> {
  const [report, summary] = await Promise.all(
    [RUN_FILES.report, RUN_FILES.summary].map((name) =>
      stat(join(dir, name)).then(
        ({ mtimeMs }) => mtimeMs,
        () => 0,
      ),
    ),
  );
  if (report >= summary) return;
  const { writeReport } = await import('../../ops/report/write-report.js');
  await writeReport(dir);
}
