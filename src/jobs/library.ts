// The jobs as the library offers them.
import { invalidArgument } from '../core/errors.js';
import { quoted } from '../core/text.js';
import type { LinkOptions } from '../link/transport/net/settings.js';
import { LINK_OPTIONS } from '../options/link.js';
import type { Given, OptionTable } from '../options/option.js';
import type { JobOptions } from '../run/context.js';
import type { Summary } from '../run/summary.js';
import { runJob } from './common/run-job.js';
import type { Job } from './common/run-job.js';
import { matchJob } from './match/match.js';
import type { MatchResult } from './match/match.js';
import type { MATCH_OPTIONS } from './match/options.js';
import type { PUBLIC_PREDICT_OPTIONS } from './predict/options.js';
import type { PredictResult } from './predict/output.js';
import { predictJob } from './predict/predict.js';
import type { SCREEN_OPTIONS } from './screen/options.js';
import { screenJob, type ScreenResult } from './screen/screen.js';
import type { SERVE_OPTIONS } from './serve/options.js';
import { serveJob } from './serve/serve.js';
import type { PUBLIC_TRAIN_OPTIONS } from './train/options.js';
import { trainJob } from './train/train.js';

/** Each option is the flag of the same name; docs/reference.md describes them. */
export interface TrainOptions extends LinkOptions, Given<typeof PUBLIC_TRAIN_OPTIONS> {}

export interface PredictOptions extends LinkOptions, Given<typeof PUBLIC_PREDICT_OPTIONS> {
  from: string;
  data: string;
}

export interface MatchOptions extends LinkOptions, Given<typeof MATCH_OPTIONS> {
  data: string;
}

export interface ServeOptions extends LinkOptions, Omit<Given<typeof SERVE_OPTIONS>, 'httpTokenFile'> {
  from: string;
  /** The bearer token that the leader's callers must send. */
  httpToken?: string;
  /** Each `reload` event on it has the effect of SIGHUP. */
  reloads?: EventTarget;
}

export interface ScreenOptions extends LinkOptions, Given<typeof SCREEN_OPTIONS> {
  data: string;
}

/** Finds the ids that this party shares with its peer, or with `countOnly` just how many. */
export function match(options: MatchOptions): Promise<MatchResult> {
  return runFromLibrary('match', matchJob, options);
}

/** Finds what each column of both parties is worth. Only the leader learns the result. */
export function screen(options: ScreenOptions): Promise<ScreenResult> {
  return runFromLibrary('screen', screenJob, options);
}

/** Trains this party's half with its peer, resuming the run in `out` if there is one. Resolves to `summary.json`. */
export function train(options: TrainOptions): Promise<Summary> {
  return runFromLibrary('train', trainJob, options) as Promise<Summary>;
}

/** Scores new rows jointly, with the halves of one training run. */
export function predict(options: PredictOptions): Promise<PredictResult> {
  return runFromLibrary('predict', predictJob, options);
}

/** Scores over HTTP until `signal` is aborted. It then finishes the requests that it has accepted, and rejects. */
export function serve(options: ServeOptions): Promise<never> {
  return runFromLibrary('serve', serveJob, options);
}

const LIBRARY_SCHEMAS = [serveJob.options, trainJob.options, predictJob.options, matchJob.options, screenJob.options];

/** The options of the link and the runner that have no flag. */
const WITHOUT_FLAG = [
  ...['tls', 'streamQueueSize', 'logger', 'stats', 'signal', 'httpToken'],
  ...['publicToken', 'gateway', 'runKey', 'expectedRunKey', 'observe', 'interrupt', 'reloads'],
];

const takes = (table: OptionTable, name: string): boolean => Object.hasOwn(table, name) && !table[name].isFlagOnly;

/**
 * A misspelt option is refused, since it may be a protection that the caller believes is on. Another job's option only
 * draws a warning, so that a program can give all jobs the same object.
 */
async function runFromLibrary<Options extends JobOptions, Result>(
  jobName: string,
  job: Job<Options, Result>,
  given: Options,
): Promise<Result> {
  const entries = Object.entries(given).filter(([name, value]) => {
    if (value === undefined) return false;
    if (WITHOUT_FLAG.includes(name) || takes(LINK_OPTIONS, name)) return true;
    if (takes(job.options, name)) return value !== null;
    if (!LIBRARY_SCHEMAS.some((table) => takes(table, name))) {
      throw invalidArgument(`There is no option ${quoted(name)}. Check its spelling against the types.`);
    }
    given.logger?.warn(`${jobName}() has no use for the option ${name}.`);
    return false;
  });
  return runJob(job, Object.fromEntries(entries) as Options);
}
