// What the leader makes of its labels, and what each party notes of its training rows, whatever the method.
import { invalidArgument } from '../core/errors.js';
import type { Logger } from '../core/logger.js';
import { quoted } from '../core/text.js';
import { LabelChecks } from '../data/checks/label-checks.js';
import { Profiler } from '../data/checks/profile.js';
import type { Profile } from '../data/checks/profile.js';
import { TargetFitter } from '../data/features/target.js';
import type { Target } from '../data/features/target.js';
import type { Table } from '../data/table/table.js';
import type { Summary } from '../run/summary.js';
import type { Party, Trainer } from './method.js';

const MIN_ROWS_FOR_PERFECT = 10;
const PERFECT_ERROR = 0.001;

/** Learns the task from the labels of these blocks. */
export async function fitLabels(
  { options, source, previous }: Party,
  { scalesLabels, flipsLabels }: Pick<Trainer, 'scalesLabels' | 'flipsLabels'>,
  blockIds = source.blockIds,
): Promise<TargetFitter> {
  const fitter = new TargetFitter({
    loss: options.loss ?? 'auto',
    positiveLabel: options.positiveLabel,
    // A weight on flipped labels does not simply multiply the odds, so no division can undo it.
    positiveWeight: flipsLabels ? undefined : options.positiveWeight,
    scale: scalesLabels,
    known: previous?.target,
  });
  for (const id of blockIds) fitter.add(await source.read(id));
  return fitter;
}

/** Refuses the options that do not suit the task, and says what the task is. */
export function announceTask({ options, logger }: Party, target: Target): void {
  const { loss, classes = [] } = target;
  if (options.positiveWeight !== undefined && loss !== 'bce') {
    throw invalidArgument(`--positive-weight is for the loss bce, and these labels call for ${loss}.`);
  }
  const tasks = {
    bce: `two classes, of which ${quoted(classes[1] ?? '')} is the positive one`,
    ce: `${classes.length} classes`,
    mse: 'amounts',
  };
  logger.info(`The labels are ${tasks[loss]}, so the loss is ${loss}.`);
  warnOfInflatedScores(logger, target, options.positiveWeight);
  if (target.positiveWeight === undefined) return;
  const threshold = Number((1 / (1 + target.positiveWeight)).toPrecision(3));
  logger.info(
    `Scores are corrected for --positive-weight, so the positive class is predicted from a score of ${threshold} on.`,
  );
}

/** `weight` is the --positive-weight that the model was trained with. */
export function warnOfInflatedScores(logger: Logger, target: Target, weight: number | undefined): void {
  if (weight === undefined || weight === (target.positiveWeight ?? 1)) return;
  logger.warn(
    `This run's scores are not corrected for --positive-weight ${weight}, so they ${weight > 1 ? 'overstate' : 'understate'} ` +
      "the positive class's probability. Their order is sound.",
  );
}

export function warnOfPerfectScore(logger: Logger, { valid, rows }: Summary, target?: Target): void {
  if (!valid || rows.valid < MIN_ROWS_FOR_PERFECT) return;
  // Only a standardised regression's loss is a share of the labels' variance.
  const isExact = target?.scale !== undefined && valid.loss < PERFECT_ERROR;
  if (!isExact && (valid.auc ?? valid.accuracy ?? 0) < 1 - PERFECT_ERROR) return;
  logger.warn(
    'The validation score is perfect, or nearly so. Check that no column of either party copies the label or is known ' +
      'only after it, and that no row is there twice.',
  );
}

/** Profiles this party's training rows and, on the leader, checks their labels. */
export class RowInspector {
  private readonly profiler: Profiler;
  private readonly checks?: LabelChecks;

  constructor(
    private readonly party: Party,
    target: Target | undefined,
  ) {
    const { schema } = party.source.first;
    this.profiler = new Profiler(schema);
    this.checks = target && new LabelChecks(schema, target);
  }

  /** Call it once for each block. */
  add(table: Table, trainRows: Int32Array, validRows?: Int32Array): void {
    this.profiler.add(table, trainRows);
    this.checks?.add(table, trainRows, validRows);
  }

  /** Gives the warnings, and returns the profile. */
  finish(): Profile {
    this.checks?.warn(this.party.logger);
    return this.profiler.finish();
  }
}
