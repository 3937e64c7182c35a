// What the leader makes of its labels before training, whatever the method.
import { invalidArgument } from '../core/errors.js';
import { quoted } from '../core/text.js';
import { TargetFitter } from '../data/features/target.js';
import type { Target } from '../data/features/target.js';
import type { Party } from './method.js';

/** Learns the task from the labels of these blocks. */
export async function fitLabels(
  { options, source }: Party,
  scale: boolean,
  blockIds = source.blockIds,
): Promise<TargetFitter> {
  const fitter = new TargetFitter({ loss: options.loss ?? 'auto', positiveLabel: options.positiveLabel, scale });
  for (const id of blockIds) fitter.add(await source.read(id));
  return fitter;
}

/** Refuses the options that do not suit the task, and says what the task is. */
export function announceTask({ options, logger }: Party, { loss, classes = [] }: Target): void {
  if (options.positiveWeight !== undefined && loss !== 'bce') {
    throw invalidArgument(`--positive-weight is for the loss bce, and these labels call for ${loss}.`);
  }
  const tasks = {
    bce: `two classes, of which ${quoted(classes[1] ?? '')} is the positive one`,
    ce: `${classes.length} classes`,
    mse: 'amounts',
  };
  logger.info(`The labels are ${tasks[loss]}, so the loss is ${loss}.`);
}
