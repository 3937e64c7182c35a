import { readFile, realpath, stat } from 'node:fs/promises';
import { invalidArgument, messageOf } from '../../../core/errors.js';
import type { Logger } from '../../../core/logger.js';
import { isLoopback } from '../../../core/net/address.js';
import { noStats } from '../../../core/stats.js';
import { DriftMonitor } from '../../../data/checks/drift.js';
import { IdFormat } from '../../../data/ids/id-format.js';
import { RowIds } from '../../../data/ids/row-ids.js';
import { idsOf } from '../../../data/table/source.js';
import type { Table } from '../../../data/table/table.js';
import { loadForInference } from '../../../onnx/inference-model.js';
import type { TrainedHalf } from '../../../run/store/trained-half.js';
import { openFallback } from '../../scoring/fallback.js';
import type { ScoringOptions } from '../../scoring/options.js';
import { namesToShare } from '../../scoring/reasons.js';
import { openHalf, openRowsToScore } from '../../scoring/inputs.js';
import type { FeatureSource } from '../rows/feature-source.js';
import { fileRows } from '../rows/file-rows.js';
import { JsonRows } from '../rows/json-rows.js';
import { LookupService, lookupUrlOf } from '../rows/lookup.js';
import { ServedModel } from './served-model.js';

/** This party's half of one run, with the rows that were read for it. */
export interface LoadedRun {
  half: TrainedHalf;
  joint: ServedModel;
  /** The leader's, with `--fallback`. */
  fallback?: ServedModel;
  /** The follower's columns, if it shares their names. */
  sharedNames?: string[];
  /** Reads the leader's requests, or the replies of the follower's service. */
  json: JsonRows;
  /** Only a leader may be without one. */
  source?: FeatureSource;
  drift: DriftMonitor;
  close(): Promise<void>;
}

type Settings = Omit<ScoringOptions, 'data'> & {
  data?: string;
  lookupUrl?: string;
  lookupTokenFile?: string;
  lookupTimeoutMs?: number;
};

export async function loadRun(settings: Settings, logger: Logger, isReload: boolean): Promise<LoadedRun> {
  const { role, from, data, threads, signal, dateFormat, decimalMark, missing } = settings;
  // A symbolic link may be moved while the run is read, and its files must all be of one run.
  const half = await openHalf({ role, from: await realpath(from).catch(() => from) }, logger);
  const drift = new DriftMonitor(half.profile);
  const table = data === undefined ? undefined : await readRows({ ...settings, data }, half, isReload);
  const origin = role === 'leader' ? 'The request' : 'The reply of --lookup-url';
  const ids = table ? idsOf(table) : idsAsTrained(settings, half);
  const json = new JsonRows(origin, half.preprocess, ids, { dateFormat, decimalMark, missing }, drift);
  const source = table
    ? await fileRows(table, half.preprocess, drift, signal)
    : await openLookup(settings, json, logger);
  const sharedNames = role === 'follower' ? await namesToShare(half, settings.shareNames) : undefined;
  // The models take no signal, since they must go on scoring while a stop drains.
  const baseline = settings.fallback ? await openFallback(half, { threads }) : undefined;
  const model = await loadForInference(half.modelPath, { threads, logger }).catch(async (caught: unknown) => {
    await baseline?.model.close();
    throw caught;
  });
  drift.warn(logger);
  async function close(): Promise<void> {
    source?.close();
    await Promise.all([model.close(), baseline?.model.close()]);
  }
  const fallback = baseline && new ServedModel(baseline.half, baseline.model, logger);
  return { half, joint: new ServedModel(half, model, logger), fallback, sharedNames, json, source, drift, close };
}

async function readRows(settings: ScoringOptions, half: TrainedHalf, isReload: boolean): Promise<Table> {
  const { data } = settings;
  if (isReload && (data === '-' || (await stat(data).catch(() => undefined))?.isFIFO()))
    throw invalidArgument('--data is a pipe, which cannot be read again.');
  const { layout, first } = await openRowsToScore('serve', settings, half);
  if (layout !== 'file') throw invalidArgument('serve holds its rows in memory, so --data must be one file.');
  return first;
}

function idsAsTrained({ idColumn, idFormat }: Settings, half: TrainedHalf): RowIds {
  const columns = (idColumn ?? half.idColumn ?? 'id').split(',').map((name) => name.trim());
  const format = new IdFormat(idFormat ?? half.idFormat);
  format.checkColumnCount(columns.length);
  return new RowIds(columns, format);
}

async function openLookup(settings: Settings, json: JsonRows, logger: Logger): Promise<FeatureSource | undefined> {
  const { lookupUrl, lookupTokenFile, lookupTimeoutMs, stats = noStats } = settings;
  if (lookupUrl === undefined) return undefined;
  const url = lookupUrlOf(lookupUrl);
  if (url.protocol === 'http:' && !isLoopback(url.hostname.replace(/^\[|\]$/g, '')))
    logger.warn(`Ids and rows travel to and from ${url.host} in clear text. Give --lookup-url an https:// address.`);
  const token = lookupTokenFile === undefined ? undefined : await readToken(lookupTokenFile);
  return new LookupService({ url, token, timeoutMs: lookupTimeoutMs, stats }, json);
}

async function readToken(path: string): Promise<string> {
  const text = await readFile(path, 'utf8').catch((cause: unknown) => {
    throw invalidArgument(`Cannot read --lookup-token-file: ${messageOf(cause)}`);
  });
  if (/^[ -~]+$/.test(text.trim())) return text.trim();
  throw invalidArgument(`--lookup-token-file ${path} must hold the token, as one line of ASCII text.`);
}
