// What training leaves for `predict` and `serve`.
import { createHash } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { checkFormatVersion, writeFailure } from '../../core/files.js';
import { parseJson } from '../../core/json.js';
import type { Role } from '../../core/role.js';
import type { TensorSpec } from '../../core/tensor.js';
import { flagOf } from '../../core/text.js';
import { parsePreprocess } from '../../data/features/preprocess.js';
import type { Preprocess } from '../../data/features/preprocess.js';
import { parseTarget } from '../../data/features/target.js';
import type { Target } from '../../data/features/target.js';
import { parseCut } from '../../protocol/cut.js';
import { isFields } from '../../protocol/messages.js';
import type { Fields } from '../../protocol/messages.js';
import type { Summary } from '../summary.js';
import { RUN_FILES, readIfPresent, toJsonText, writeIfChanged } from './files.js';

/** How one party's columns meet its model. `preprocess.json` holds it. */
export interface Wiring {
  preprocess: Preprocess;
  cut: TensorSpec[];
  idColumn?: string;
  labelColumn?: string;
  target?: Target;
}

export interface TrainedHalf extends Wiring {
  modelPath: string;
  /** The same in the two halves of one run, and in no other. */
  pairing: string;
}

/** A run with a Fedlearner peer had no handshake in which to agree on one. */
export const NO_RUN_ID = 'none';

const sha256 = (bytes: Uint8Array): string => createHash('sha256').update(bytes).digest('hex');

/** The summary goes last, since it vouches for the rest. */
export async function writeTrainedHalf(
  dir: string,
  model: Uint8Array,
  wiring: Wiring,
  summary: Summary,
): Promise<Summary> {
  const { preprocess, cut, idColumn, labelColumn, target } = wiring;
  await mkdir(dir, { recursive: true, mode: 0o700 }).catch((cause: unknown) =>
    Promise.reject(writeFailure(dir, cause)),
  );
  await writeIfChanged(join(dir, RUN_FILES.model), model);
  await writeIfChanged(
    join(dir, RUN_FILES.preprocess),
    toJsonText({ ...preprocess, idColumn, labelColumn, target, cut }),
  );
  const complete = { ...summary, modelSha256: sha256(model) };
  await writeIfChanged(join(dir, RUN_FILES.summary), toJsonText(complete));
  return complete;
}

async function readRunFile(dir: string, name: string): Promise<Buffer> {
  const bytes = await readIfPresent(join(dir, name));
  if (bytes) return bytes;
  throw invalidArgument(`${dir} has no ${name}. Give ${flagOf('from')} the directory of a finished training run.`);
}

async function readRunJson(dir: string, name: string): Promise<Fields> {
  const path = join(dir, name);
  const json = parseJson(await readRunFile(dir, name));
  if (!isFields(json)) throw damaged(path);
  checkFormatVersion(path, json.formatVersion);
  return json;
}

function damaged(path: string): FedbridgeError {
  return new FedbridgeError('INVALID_DATA', `${path} is damaged. Run the training command again to rewrite it.`);
}

export async function readTrainedHalf(dir: string, role: Role): Promise<TrainedHalf> {
  const summary = await readRunJson(dir, RUN_FILES.summary);
  if (summary.role !== role)
    throw invalidArgument(`${dir} is not the ${role}'s run directory. Check ${flagOf('from')} and ${flagOf('role')}.`);
  const modelPath = join(dir, RUN_FILES.model);
  if (sha256(await readRunFile(dir, RUN_FILES.model)) !== summary.modelSha256) {
    throw new FedbridgeError(
      'INVALID_MODEL',
      `${modelPath} is not the model of this run. Run the training command again to rewrite it.`,
    );
  }
  const stored = await readRunJson(dir, RUN_FILES.preprocess);
  const path = join(dir, RUN_FILES.preprocess);
  const textOf = (value: unknown): string | undefined => (typeof value === 'string' ? value : undefined);
  let cut: TensorSpec[];
  try {
    cut = parseCut(stored.cut);
  } catch {
    throw damaged(path);
  }
  return {
    modelPath,
    pairing: `${textOf(summary.runId) ?? NO_RUN_ID} at step ${Number(summary.steps)}`,
    preprocess: parsePreprocess(stored, path),
    cut,
    idColumn: textOf(stored.idColumn),
    labelColumn: textOf(stored.labelColumn),
    target: role === 'leader' ? parseTarget(stored.target, path) : undefined,
  };
}
