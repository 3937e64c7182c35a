// Reads what a run left behind.
import { createReadStream } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { z } from 'zod';
import { FedbridgeError, messageOf, systemCodeOf } from '../../core/errors.js';
import { checkFormatVersion } from '../../core/files.js';
import { parseJson, printable } from '../../core/text.js';
import { evaluationShape, figure, stabilitiesShape } from '../../metrics/evaluation/figures.js';
import { RUN_FILES } from '../../run/store/files.js';
import type { MetricLine, Summary } from '../../run/summary.js';
import { Curve } from './curve.js';
import type { ScoreName } from './findings.js';

const amount = z.number().nonnegative();
const scores = z.object({
  loss: figure,
  auc: figure.optional(),
  accuracy: figure.optional(),
  rmse: figure.optional(),
});
const points = z.array(z.tuple([figure, figure]));

const summaryShape: z.ZodType<Summary> = z.object({
  formatVersion: amount,
  role: z.enum(['leader', 'follower']),
  method: z.string().optional(),
  steps: amount,
  epochs: amount,
  keptEpoch: amount,
  rows: z.object({
    own: amount,
    shared: amount,
    train: amount,
    valid: amount,
    test: amount.optional(),
    unlabelled: amount.optional(),
  }),
  seconds: z.object({ train: figure, compute: figure, wait: figure, network: figure, total: figure }),
  reading: z.object({ atStart: amount, inSteps: amount }).optional(),
  bytes: z.object({ sent: amount, received: amount }),
  link: z.object({
    protocol: z.string(),
    encrypted: z.boolean(),
    roundTripMs: figure,
    reconnects: amount,
    resumes: amount,
  }),
  settings: z.record(z.string(), z.union([z.string(), figure, z.boolean()])),
  columns: z.array(z.string()),
  positiveLabel: z.string().optional(),
  valid: scores.optional(),
  baseline: scores.optional(),
  validation: evaluationShape.optional(),
  test: evaluationShape.optional(),
  stability: stabilitiesShape.optional(),
  leak: z.object({ normAuc: figure, directionAuc: figure }).optional(),
  importance: z
    .array(z.object({ party: z.enum(['leader', 'follower']), column: z.string(), share: amount }))
    .optional(),
  disclosure: z
    .object({
      queries: amount,
      repeatedQueries: amount,
      sharesNames: z.boolean(),
      columns: z.array(z.object({ column: z.string(), alias: z.string(), bins: amount, cuts: amount, share: amount })),
    })
    .optional(),
  chart: z
    .discriminatedUnion('kind', [
      z.object({ kind: z.literal('roc'), points }),
      z.object({ kind: z.literal('scatter'), points }),
      z.object({ kind: z.literal('confusion'), classes: z.array(z.string()), counts: z.array(z.array(amount)) }),
    ])
    .optional(),
});

export async function readSummary(runDir: string): Promise<Summary> {
  const path = join(runDir, RUN_FILES.summary);
  const text = await readFile(path, 'utf8').catch((cause: unknown) => Promise.reject(readFailure(path, cause)));
  const stored = parseJson(text) as { formatVersion?: unknown } | undefined;
  checkFormatVersion(path, stored?.formatVersion);
  const { data, error } = summaryShape.safeParse(stored);
  if (data) return data;
  const field = printable(error.issues[0].path.join('.'), 80);
  const fault = field === '' ? 'it is not a JSON object' : `${field} is wrong`;
  throw new FedbridgeError(
    'INVALID_DATA',
    `${path} is damaged: ${fault}. Run the training command again to rewrite it.`,
  );
}

/** Every curve has the step on its x axis. */
export interface History {
  batchLoss: Curve;
  epochLoss: Curve;
  valid: Record<ScoreName, Curve>;
  /** The step at which the kept epoch ended. */
  keptStep?: number;
}

/** A follower may have no file, and a crash may tear a line; the report does without what is missing. */
export async function readHistory(runDir: string, keptEpoch: number): Promise<History> {
  const path = join(runDir, RUN_FILES.metrics);
  const valid = { loss: new Curve(), auc: new Curve(), accuracy: new Curve(), rmse: new Curve() };
  const history: History = { batchLoss: new Curve(), epochLoss: new Curve(), valid };
  try {
    for await (const text of createInterface({ input: createReadStream(path), crlfDelay: Infinity })) {
      // A schema for each of a million lines would be slow, and `Curve.add` checks the values that are used.
      const line = parseJson(text) as MetricLine | undefined;
      if (line?.kind === 'step') history.batchLoss.add(line.step, line.loss);
      if (line?.kind !== 'epoch') continue;
      history.epochLoss.add(line.step, line.loss);
      for (const [name, curve] of Object.entries(valid)) curve.add(line.step, line.valid?.[name as ScoreName]);
      if (line.epoch === keptEpoch && Number.isFinite(line.step)) history.keptStep = line.step;
    }
  } catch (cause) {
    if (systemCodeOf(cause) !== 'ENOENT') throw readFailure(path, cause);
  }
  return history;
}

function readFailure(path: string, cause: unknown): FedbridgeError {
  return new FedbridgeError('STORAGE_FAILED', `Cannot read ${path}: ${messageOf(cause)}`, { cause });
}
