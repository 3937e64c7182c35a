import { FedbridgeError, toFedbridgeError } from '../core/errors.js';
import { lockDirectory } from '../run/control/directory-lock.js';
import { serveControl } from '../run/control/control-server.js';
import type { Ending } from '../run/control/control-server.js';
import type { Watch } from './watching.js';

const ENDINGS: Partial<Record<string, Ending['state']>> = { ABORTED: 'aborted', INTERRUPTED: 'interrupted' };

export type ControlledWatch = Watch & { signal: AbortSignal };

/** Holds a directory for a job, answers `fedbridge status` and `fedbridge abort` there, and leaves word of how it ended. */
export async function controlled<Result>(
  dir: string,
  watch: Watch,
  job: (watch: ControlledWatch) => Promise<Result>,
): Promise<Result> {
  const lock = await lockDirectory(dir);
  return underControl(dir, watch, job).finally(() => lock.release());
}

async function underControl<Result>(
  dir: string,
  watch: Watch,
  job: (watch: ControlledWatch) => Promise<Result>,
): Promise<Result> {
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
    const result = await job({
      ...watch,
      signal: abort.signal,
      logger: { debug: (text) => logger.debug(text), info: (text) => logger.info(text), warn, error: warn },
      observe(event) {
        watch.observe(event);
        control.observe(event);
      },
    });
    await control.close({ state: 'done' });
    return result;
  } catch (caught) {
    const { code, message } = toFedbridgeError(caught);
    await control.close({ state: ENDINGS[code] ?? 'failed', message }).catch(() => {});
    throw caught;
  }
}
