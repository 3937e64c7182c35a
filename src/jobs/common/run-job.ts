// The one runner. Every job with a peer goes through `runJob`, from the command line and from the library alike. It checks
// the options, locks the job's directory, answers `status` and `abort`, handles signals, and connects and reconnects.
import { FedbridgeError, messageOf, toFedbridgeError } from '../../core/errors.js';
import { isDiskFull } from '../../core/files.js';
import { silentLogger } from '../../core/logger.js';
import type { Logger } from '../../core/logger.js';
import { otherRole } from '../../core/role.js';
import { Bridge } from '../../link/connect.js';
import type { BridgeOptions } from '../../link/connect.js';
import { linkSettings } from '../../link/transport/net/settings.js';
import { checkOptions } from '../../options/option.js';
import type { OptionTable } from '../../options/option.js';
import { isLaterRank } from '../../options/workers.js';
import { PlannedReconnect } from '../../run/context.js';
import type { JobContext, JobOptions, ReconnectOptions } from '../../run/context.js';
import { readerDirectoryOf } from '../../run/control/control-files.js';
import { serveControl } from '../../run/control/control-server.js';
import type { JobControl } from '../../run/control/control-server.js';
import { lockDirectory } from '../../run/control/directory-lock.js';
import type { Ending } from '../../run/control/job-status.js';
import type { JobObserver } from '../../run/events.js';
import { StopRequest, interruptOnSignals } from '../../run/stop-request.js';
import { Diagnosis } from './diagnosis.js';

/** The path by which `status` and `abort` find a job. One job may write to a directory, but many may read a path. */
export type JobPlace = { writes: string; option?: string } | { reads: string };

export interface Job<Options extends JobOptions, Result> {
  /** The command's schema, without the link's options. */
  options: OptionTable;
  /** Refuses options that do not go together, before anything is touched, and says where the job is found. */
  check(options: Options): JobPlace | undefined | Promise<JobPlace | undefined>;
  /** The options' own `logger` and `signal` are the context's. */
  run(options: Options, context: JobContext): Promise<Result>;
}

/** What the program that runs a job may add to its options. */
export interface JobHooks<Result = never> {
  observe?: JobObserver;
  /** Asks for a stop that loses nothing. Its reason is the error to end with. */
  interrupt?: AbortSignal;
  /** Each `reload` event on it has the effect of SIGHUP. */
  reloads?: EventTarget;
  /** Lets SIGINT and SIGTERM interrupt the job, and SIGHUP reload it. Only a program that owns its process sets it. */
  handlesSignals?: boolean;
  /** Runs while the directory is still locked. */
  onResult?(result: Result): Promise<void>;
}

const ENDINGS: Partial<Record<string, Ending['state']>> = { ABORTED: 'aborted', INTERRUPTED: 'interrupted' };

export async function runJob<Options extends JobOptions, Result>(
  job: Job<Options, Result>,
  given: NoInfer<Options & JobHooks<Result>>,
): Promise<Result> {
  const diagnosis = new Diagnosis(given.role, linkSettings(given).heartbeatTimeoutsMs.fedbridge);
  const abort = new AbortController();
  const stop = new StopRequest(
    [given.signal, abort.signal],
    given.handlesSignals ? interruptOnSignals() : given.interrupt,
  );
  const onAbort = (): void => abort.abort(new FedbridgeError('ABORTED', 'Aborted by fedbridge abort.'));
  const ended = new AbortController();
  let control: JobControl | undefined;
  try {
    checkOptions(job.options, given);
    const ownPlace = await job.check(given);
    const place = given.hosting ? { writes: given.hosting.dir } : ownPlace;
    // Rank 0 answers for all of a party's workers.
    if (place && !isLaterRank(given)) control = await takeControl(place, onAbort, given.logger);
    if (control && place && 'writes' in place) diagnosis.lockedDirectory = place.writes;

    const logger = loggerFor(given, control);
    const options = { ...given, logger, signal: stop.signal };
    const observe: JobObserver = (event) => {
      given.observe?.(event);
      control?.observe(event);
    };
    const context: JobContext = {
      logger,
      observe,
      stop,
      onReload(action) {
        given.reloads?.addEventListener('reload', action, { signal: ended.signal });
        if (given.handlesSignals) process.on('SIGHUP', () => ended.signal.aborted || action());
      },
      withPeer: (work, reconnect) => runWithReconnect(options, context, diagnosis, work, reconnect),
    };
    const result = await job.run(options, context);
    await given.onResult?.(result);
    await control?.close({ state: 'done' });
    given.hosting?.onResult(result);
    return result;
  } catch (caught) {
    const error = diagnosis.explain(caught);
    await control?.close({ state: ENDINGS[error.code] ?? 'failed', message: error.message }).catch(() => {});
    given.hosting?.onFailure(error);
    throw error;
  } finally {
    ended.abort();
    stop.dispose();
    diagnosis.dispose();
  }
}

async function takeControl(place: JobPlace, onAbort: () => void, logger?: Logger): Promise<JobControl | undefined> {
  const hold = async (dir: string, option?: string): Promise<JobControl> => {
    const lock = await lockDirectory(dir, option);
    const control = await serveControl(dir, { onAbort }).catch(async (caught: unknown) => {
      await lock.release();
      throw caught;
    });
    return { ...control, close: (ending) => control.close(ending).finally(() => lock.release()) };
  };
  if ('writes' in place) return hold(place.writes, place.option);
  try {
    return await hold(readerDirectoryOf(place.reads));
  } catch (caught) {
    return void logger?.debug(`status and abort will not find this job: ${messageOf(caught)}`);
  }
}

/** Warnings also go into the status. Rank 0 speaks for the party, so the other ranks keep to warnings and errors. */
function loggerFor(options: JobOptions, control: JobControl | undefined): Logger {
  const { logger = silentLogger } = options;
  const prefix = isLaterRank(options) ? `Rank ${options.workerRank}: ` : '';
  const pass = (level: keyof Logger) => (message: string) => {
    if (level === 'warn' || level === 'error') control?.noteError(message);
    logger[level](prefix + message);
  };
  return { debug: pass('debug'), info: pass(prefix ? 'debug' : 'info'), warn: pass('warn'), error: pass('error') };
}

async function runWithReconnect<Result>(
  options: JobOptions,
  context: JobContext,
  diagnosis: Diagnosis,
  work: (peer: Bridge) => Promise<Result>,
  reconnect: ReconnectOptions = {},
): Promise<Result> {
  for (let failures = 0; ;) {
    const link = { ...options, ...(await reconnect.link?.()) };
    try {
      return await runOnOneLink(link, context, diagnosis, work);
    } catch (caught) {
      const error = toFedbridgeError(caught);
      const isPlanned = error instanceof PlannedReconnect;
      if (!isPlanned && !reconnect.reconnectsAfter?.(error, failures++)) throw error;
      context.stop.check();
      if (isPlanned) context.logger.info(error.message);
      else context.logger.warn(`${error.message} Waiting for the ${otherRole(options.role)} to come back.`);
    }
  }
}

async function runOnOneLink<Result>(
  link: BridgeOptions,
  { observe, logger }: JobContext,
  diagnosis: Diagnosis,
  work: (peer: Bridge) => Promise<Result>,
): Promise<Result> {
  observe({ kind: 'phase', phase: 'connecting' });
  const bridge = await Bridge.connect(link);
  const encrypted = link.tls !== undefined;
  const peer = link.peer ?? `the ${otherRole(link.role)}, which dialled in`;
  observe({ kind: 'connected', status: () => ({ peer, encrypted, ...bridge.state() }) });
  logger.info(`Connected to the ${otherRole(link.role)}${encrypted ? ', over TLS' : ''}.`);
  try {
    const result = await work(bridge);
    await bridge.close();
    return result;
  } catch (caught) {
    const error = diagnosis.explain(caught);
    // A full disk loses nothing. The peer is told as of an interruption, so that it waits for this party to come back.
    const pause =
      isDiskFull(error.cause) && new FedbridgeError('INTERRUPTED', error.message, { publicReason: 'its disk is full' });
    await bridge.fail(pause || error);
    throw error;
  }
}
