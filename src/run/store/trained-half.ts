// What training leaves for `predict` and `serve`.
import { createHash } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import * as z from 'zod';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { checkFormatVersion, writeFailure } from '../../core/files.js';
import type { Role } from '../../core/role.js';
import type { TensorSpec } from '../../core/tensor.js';
import { flagOf, parseJson } from '../../core/text.js';
import { parseProfile } from '../../data/checks/profile.js';
import type { Profile } from '../../data/checks/profile.js';
import { parsePreprocess } from '../../data/features/preprocess.js';
import type { Preprocess } from '../../data/features/preprocess.js';
import { parseTarget } from '../../data/features/target.js';
import type { Target } from '../../data/features/target.js';
import type { Table } from '../../data/table/table.js';
import { scoreReferenceShape } from '../../metrics/evaluation/stability.js';
import { parseStoredCut } from '../../protocol/cut.js';
import { SUMMARY_VERSION } from '../summary.js';
import type { Summary } from '../summary.js';
import { RUN_FILES, readIfPresent, toJsonText, writeIfChanged } from './files.js';

const REFERENCE = z.object({
  scores: scoreReferenceShape,
  /** For each of the leader's inputs, the follower's tensors among them, the entries of a typical row. */
  typicalRow: z.record(z.string(), z.array(z.number())).optional(),
});

/** How the training rows look to the leader's finished half. Stability and reasons are measured against it. */
export type Reference = z.infer<typeof REFERENCE>;

/** How one party's columns meet its model. `preprocess.json` holds it. */
export interface InputBinding {
  preprocess: Preprocess;
  cut: TensorSpec[];
  idColumn?: string;
  /** Absent for ids that are compared exactly. */
  idFormat?: string;
  labelColumn?: string;
  target?: Target;
  /** Of the training rows. The first release stored none. */
  profile?: Profile;
  reference?: Reference;
}

export function columnsOf({
  idColumn,
  ids,
  labels,
}: Table): Pick<InputBinding, 'idColumn' | 'idFormat' | 'labelColumn'> {
  return {
    idColumn,
    idFormat: ids?.format.kind === 'exact' ? undefined : ids?.format.name,
    labelColumn: labels?.column,
  };
}

export interface TrainedHalf extends InputBinding {
  method: string;
  modelPath: string;
  modelSha256: string;
  runId: string;
  baselineSha256?: string;
  weightColumn?: string;
  /** Whether the follower told the leader its columns' names. */
  sharesNames?: boolean;
  /** The same in the two halves of one run, and in no other. */
  pairing: string;
  /** The weight that the model was trained with, whether or not `target` corrects for it. */
  positiveWeight?: number;
}

/** A run with a Fedlearner peer had no handshake in which to agree on one. */
export const NO_RUN_ID = 'none';

const STORED_SUMMARY = z.object({
  role: z.string(),
  runId: z.string().optional(),
  steps: z.number(),
  method: z.string().default('network'),
  modelSha256: z.string(),
  baselineSha256: z.string().optional(),
  settings: z
    .object({
      'positive-weight': z.number().optional(),
      'weight-column': z.string().optional(),
      'share-names': z.boolean().optional(),
    })
    .optional(),
});
const STORED_BINDING = z.looseObject({
  idColumn: z.string().optional(),
  idFormat: z.string().optional(),
  labelColumn: z.string().optional(),
  reference: REFERENCE.optional(),
});

const sha256 = (bytes: Uint8Array): string => createHash('sha256').update(bytes).digest('hex');

/** The summary goes last, since it vouches for the rest. */
export async function writeTrainedHalf(
  dir: string,
  { onnx: model, baseline, files = {} }: { onnx: Uint8Array; baseline?: Uint8Array; files?: Record<string, string> },
  binding: InputBinding,
  summary: Summary,
): Promise<Summary> {
  const { preprocess, cut, idColumn, idFormat, labelColumn, target, profile, reference } = binding;
  // A reader of version 1 would pass over the format, and compare the ids exactly.
  const formatVersion = Math.max(preprocess.formatVersion, idFormat ? 2 : 1);
  await mkdir(dir, { recursive: true, mode: 0o700 }).catch((cause: unknown) =>
    Promise.reject(writeFailure(dir, cause)),
  );
  await writeIfChanged(join(dir, RUN_FILES.model), model);
  await writeIfChanged(
    join(dir, RUN_FILES.preprocess),
    toJsonText({ ...preprocess, formatVersion, idColumn, idFormat, labelColumn, target, cut, profile, reference }),
  );
  for (const [name, text] of Object.entries(files)) await writeIfChanged(join(dir, name), text);
  if (baseline) await writeIfChanged(join(dir, RUN_FILES.baseline), baseline);
  const complete = { ...summary, modelSha256: sha256(model), baselineSha256: baseline && sha256(baseline) };
  await writeIfChanged(join(dir, RUN_FILES.summary), toJsonText(complete));
  return complete;
}

async function readRunFile(dir: string, name: string): Promise<Buffer> {
  const bytes = await readIfPresent(join(dir, name));
  if (bytes) return bytes;
  throw invalidArgument(`${dir} has no ${name}. Run the training command again to rewrite it.`);
}

/** Checks the version first, since a later file need not fit the schema. */
async function readRunJson<Value>(dir: string, name: string, schema: z.ZodType<Value>, newest: number): Promise<Value> {
  const path = join(dir, name);
  const json = parseJson(await readRunFile(dir, name));
  checkFormatVersion(path, (json as { formatVersion?: unknown } | undefined)?.formatVersion, newest);
  const { data } = schema.safeParse(json);
  if (!data) throw damaged(path);
  return data;
}

function damaged(path: string): FedbridgeError {
  return new FedbridgeError('INVALID_DATA', `${path} is damaged. Run the training command again to rewrite it.`);
}

async function checkedModel(dir: string, name: string, digest: string): Promise<string> {
  const path = join(dir, name);
  if (sha256(await readRunFile(dir, name)) === digest) return path;
  throw new FedbridgeError(
    'INVALID_MODEL',
    `${path} is not the model of this run. Run the training command again to rewrite it.`,
  );
}

/** `option` is the one that gave the directory. */
export async function readTrainedHalf(dir: string, role: Role, option = 'from'): Promise<TrainedHalf> {
  if (!(await readIfPresent(join(dir, RUN_FILES.summary))))
    throw invalidArgument(
      `${dir} has no ${RUN_FILES.summary}. Give ${flagOf(option)} the directory of a finished training run.`,
    );
  const summary = await readRunJson(dir, RUN_FILES.summary, STORED_SUMMARY, SUMMARY_VERSION);
  if (summary.role !== role)
    throw invalidArgument(`${dir} is not the ${role}'s run directory. Check ${flagOf(option)} and ${flagOf('role')}.`);
  const modelPath = await checkedModel(dir, RUN_FILES.model, summary.modelSha256);
  const path = join(dir, RUN_FILES.preprocess);
  // `parsePreprocess` knows this file's versions.
  const stored = await readRunJson(dir, RUN_FILES.preprocess, STORED_BINDING, Infinity);
  const preprocess = parsePreprocess(stored, path);
  const cut = parseStoredCut(stored.cut);
  if (!cut) throw damaged(path);
  return {
    method: summary.method,
    modelPath,
    modelSha256: summary.modelSha256,
    runId: summary.runId ?? NO_RUN_ID,
    baselineSha256: summary.baselineSha256,
    pairing: `${summary.runId ?? NO_RUN_ID} at step ${summary.steps}`,
    preprocess,
    cut,
    idColumn: stored.idColumn,
    idFormat: stored.idFormat,
    labelColumn: stored.labelColumn,
    target: role === 'leader' ? parseTarget(stored.target, path) : undefined,
    profile: stored.profile === undefined ? undefined : parseProfile(stored.profile, path),
    reference: stored.reference,
    weightColumn: summary.settings?.['weight-column'],
    sharesNames: summary.settings?.['share-names'],
    positiveWeight: summary.settings?.['positive-weight'],
  };
}

/** The `--baseline` model, as a half that needs no other. Undefined if the run has none. */
export async function readBaseline(half: TrainedHalf): Promise<TrainedHalf | undefined> {
  const { baselineSha256: modelSha256 } = half;
  if (modelSha256 === undefined) return undefined;
  const modelPath = await checkedModel(dirname(half.modelPath), RUN_FILES.baseline, modelSha256);
  return { ...half, modelPath, modelSha256, cut: [] };
}
