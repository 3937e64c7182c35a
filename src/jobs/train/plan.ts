import { publicError } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import { printable } from '../../core/text.js';
import { flagOf } from '../options.js';
import type { TrainOptions } from '../options.js';
import type { Bundle } from '../../run/store/bundle.js';
import type { Wiring } from '../../run/store/trained-half.js';
import type { Summary } from '../../run/summary.js';
import type { Inputs } from './inputs.js';
import type { Schedule } from './schedule.js';

/** What a shared row is used for. */
export const USE = { nothing: 0, training: 1, validation: 2 } as const;

export interface BlockPlan {
  id: string;
  /** Where its rows begin in `uses`. */
  offset: number;
  rowCount: number;
  trainCount: number;
  validCount: number;
  /** Of its content, for a block of a directory. */
  digest?: string;
}

/** All that is settled before the first step, and never changes. */
export interface PlanValue extends Wiring {
  runId: string;
  schedule: Schedule;
  /** This party's own options and digests, to notice a change on resuming. */
  fingerprint: Fingerprint;
  blocks: BlockPlan[];
  rows: Summary['rows'];
  /** Follows from the seed and this party's features, in hex. It never leaves the party. */
  privateSeed: string;
}

/** Its tensors are `uses`, one for each shared row, and after a set intersection `ids`, as JSON. */
export type Plan = Bundle<PlanValue>;

type Fingerprint = Record<string, unknown>;

const OWN_OPTIONS = [
  ...['preprocess', 'input', 'validColumn', 'positiveLabel', 'positiveWeight', 'weightDecay', 'clipNorm'],
  ...['freeze', 'trainOnly', 'labelNoise', 'labelEpsilon', 'optimizer', 'lr'],
] as (keyof TrainOptions)[];

/** These may change from one start to the next without changing any step. */
const FREE_TO_CHANGE = ['epochs', 'checkpointEvery'];
const DIGESTS = ['data', 'model', 'secretFile'];

export async function fingerprintOf(
  { options, source, modelFile }: Inputs,
  schedule: Schedule,
  secret?: Uint8Array,
): Promise<Fingerprint> {
  const { optimizer = schedule.optimizer, lr = schedule.lr, preprocess = 'auto', labelNoise } = options;
  const effective = { ...options, optimizer, lr, preprocess, labelNoise: labelNoise || undefined };
  return {
    ...Object.fromEntries(OWN_OPTIONS.map((name) => [name, effective[name]])),
    data: await source.digest(schedule.align === 'ordered'),
    model: modelFile?.digest,
    secretFile: secret && deriveSeed('fingerprint', secret).toString('hex'),
  };
}

/** What differs from the stored run, in words; and the same without any value, for the peer. */
export function changesSince(
  plan: PlanValue,
  schedule: Schedule,
  fingerprint: Fingerprint,
): { told: string; named: string } | undefined {
  const before: Fingerprint = { ...plan.schedule, ...plan.fingerprint };
  const now: Fingerprint = { ...schedule, ...fingerprint };
  const shown = (value: unknown): string => printable(JSON.stringify(value) ?? 'not given', 80);
  const names = [...new Set([...Object.keys(before), ...Object.keys(now)])].filter(
    (name) => !FREE_TO_CHANGE.includes(name) && JSON.stringify(before[name]) !== JSON.stringify(now[name]),
  );
  if (names.length === 0) return undefined;
  const tell = (name: string): string => {
    if (DIGESTS.includes(name)) return `the content of ${flagOf(name)}`;
    const [then, since] = [before[name], now[name]].map((value) => shown(name === 'shuffle' ? !value : value));
    return `${flagOf(name)} (${then} then, ${since} now)`;
  };
  return { told: names.map(tell).join(', '), named: names.map(flagOf).join(', ') };
}

export function checkEnoughRows({ train, valid, shared }: Summary['rows'], schedule: Schedule): void {
  const among = `Of the ${shared} shared rows, none is left for`;
  if (train === 0) throw publicError('MISMATCH', `${among} training. Check the labels, and the validation rows.`);
  if (valid === 0 && schedule.epochs === undefined) {
    throw publicError(
      'MISMATCH',
      `${among} validation, so nothing tells training when to stop. Give the leader --epochs.`,
    );
  }
}
