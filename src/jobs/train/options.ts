// The schema of `train`, and the methods that it can run.
import { invalidArgument } from '../../core/errors.js';
import { flagOf, quoted } from '../../core/text.js';
import type { Method } from '../../methods/method.js';
import { network } from '../../methods/network/method.js';
import { NETWORK_OPTIONS } from '../../methods/network/options.js';
import { scorecard, trees } from '../../methods/trees/method.js';
import { TREE_OPTIONS } from '../../methods/trees/options.js';
import { FEDLEARNER_OPTIONS } from '../../options/fedlearner.js';
import { flagFor, pick } from '../../options/option.js';
import { TRAINING_OPTIONS } from '../../options/training.js';
import { WORKER_OPTIONS } from '../../options/workers.js';

const METHODS = { network, trees, scorecard };

/** Those that the library's types show. */
export const PUBLIC_TRAIN_OPTIONS = { ...TRAINING_OPTIONS, ...NETWORK_OPTIONS, ...TREE_OPTIONS };

export const TRAIN_OPTIONS = { ...PUBLIC_TRAIN_OPTIONS, ...WORKER_OPTIONS, ...FEDLEARNER_OPTIONS };

/** For a finished run, whose summary may name a method of a later release. */
export function methodNamed(name: string): Method {
  if (Object.hasOwn(METHODS, name)) return METHODS[name as keyof typeof METHODS];
  throw invalidArgument(`This fedbridge does not know the method ${quoted(name)}. Upgrade it.`);
}

/** Refuses another method's options, since the user may believe that they are in force. */
export function methodOf(options: { method?: keyof typeof METHODS }): Method {
  const method = METHODS[options.method ?? 'network'];
  for (const other of Object.values(METHODS)) {
    const stray = Object.entries(pick(other.options, options)).find(
      ([name, value]) => value !== false && !(name in method.options),
    )?.[0];
    if (stray === undefined) continue;
    throw invalidArgument(
      `${flagFor(stray, other.options[stray])} is for ${flagOf('method')} ${other.name}, and this run's is ${method.name}. ` +
        'Leave it out, or change the method on both parties.',
    );
  }
  return method;
}
