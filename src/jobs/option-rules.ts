// The values that each option may take, whether it comes from a flag, a program or the peer.
import { invalidArgument } from '../core/errors.js';
import { printable } from '../core/text.js';
import { flagOf } from './options.js';
import type { TrainOptions } from './options.js';

interface Rule {
  needs: string;
  accepts(value: unknown): boolean;
}

const oneOf = (...choices: unknown[]): Rule => ({
  needs: `one of ${choices.join(', ')}`,
  accepts: (value) => choices.includes(value),
});

const whole = (least: number, most = Number.MAX_SAFE_INTEGER): Rule => ({
  needs: `a whole number ${most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`}`,
  accepts: (value) => Number.isInteger(value) && (value as number) >= least && (value as number) <= most,
});

const number = (needs: string, holds: (value: number) => boolean): Rule => ({
  needs,
  accepts: (value) => Number.isFinite(value) && holds(value as number),
});

const positive = number('a number above 0', (value) => value > 0);
const notNegative = number('a number of at least 0', (value) => value >= 0);

const RULES: Partial<Record<keyof TrainOptions, Rule>> = {
  align: oneOf('psi', 'ordered'),
  epochs: whole(1),
  batchSize: whole(1, 2 ** 24),
  seed: whole(0),
  shuffle: oneOf(true, false),
  validFraction: number('a number from 0 to below 1', (value) => value >= 0 && value < 1),
  loss: oneOf('auto', 'bce', 'ce', 'mse'),
  checkpointEvery: whole(1),
  codec: oneOf('none', 'bf16', 'int8'),
  pipelineDepth: whole(1, 64),
  optimizer: oneOf('sgd', 'adam', 'adamw', 'adagrad'),
  lr: positive,
  weightDecay: notNegative,
  clipNorm: positive,
  positiveWeight: positive,
  labelNoise: notNegative,
  labelEpsilon: positive,
  preprocess: oneOf('auto', 'none'),
  duplicates: oneOf('refuse', 'first'),
  minOverlap: whole(0),
  threads: whole(1, 1024),
  resetLimit: whole(0),
  mode: oneOf('train', 'eval'),
};

/** The first option that breaks its rule, as a sentence without its full stop. */
export function faultIn(options: object): string | undefined {
  for (const [name, rule] of Object.entries(RULES)) {
    const value = (options as Record<string, unknown>)[name];
    if (value === undefined || rule.accepts(value)) continue;
    const shown = typeof value === 'number' ? String(value) : JSON.stringify(value);
    return `${flagOf(name)} must be ${rule.needs}, not ${printable(shown, 40)}`;
  }
  return undefined;
}

const ONE_ROLE_ONLY = {
  leader: ['labelColumn', 'validColumn', 'positiveLabel', 'positiveWeight', 'labelNoise', 'labelEpsilon', 'baseline'],
  follower: ['minOverlap'],
} as const;

export function checkOptions(options: TrainOptions): void {
  const fault = faultIn(options);
  if (fault) throw invalidArgument(`${fault}.`);
  const pattern = (['freeze', 'trainOnly'] as const).find((name) => options[name]?.length);
  if (pattern && options.model === undefined) {
    throw invalidArgument(`${flagOf(pattern)} names the weights of a model. Give --model too.`);
  }
  for (const [role, names] of Object.entries(ONE_ROLE_ONLY)) {
    const name = role === options.role ? undefined : names.find((candidate) => options[candidate]);
    if (name) throw invalidArgument(`${flagOf(name)} is for the ${role} alone. Leave it out, or check --role.`);
  }
}
