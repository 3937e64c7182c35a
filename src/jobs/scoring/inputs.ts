// What `predict` and `serve` open before they wait for anyone. Both halves of every method are ONNX, joined by named
// tensors, so one path serves all.
import { invalidArgument } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { Source } from '../../data/table/source.js';
import { warnOfInflatedScores } from '../../methods/labels.js';
import { NO_RUN_ID, readTrainedHalf } from '../../run/store/trained-half.js';
import type { TrainedHalf } from '../../run/store/trained-half.js';
import { type ScoringOptions, wantsFigures } from './options.js';

type Command = 'predict' | 'serve';

export function checkScoringOptions(command: Command, { protocol, from, data }: Partial<ScoringOptions>): void {
  if (protocol === 'fedlearner') {
    throw invalidArgument(
      `fedbridge ${command} needs its own protocol, so leave out --protocol fedlearner. With Fedlearner, use --mode eval.`,
    );
  }
  if (from === undefined) throw invalidArgument(`${command} needs --from, the directory of a finished training run.`);
  if (data === undefined && command === 'predict')
    throw invalidArgument("predict needs --data, this party's rows to score.");
}

/** Reads this party's half, and warns of what makes its scores doubtful. */
export async function openHalf(
  { role, from }: Pick<ScoringOptions, 'role' | 'from'>,
  logger: Logger,
): Promise<TrainedHalf> {
  const half = await readTrainedHalf(from, role);
  if (half.pairing.startsWith(NO_RUN_ID)) {
    logger.warn(
      `${from} was trained in Fedlearner's protocol, so only its number of steps shows that the peer's half is of the same run.`,
    );
  }
  if (half.target) warnOfInflatedScores(logger, half.target, half.positiveWeight);
  return half;
}

export async function openRowsToScore(command: Command, options: ScoringOptions, half: TrainedHalf): Promise<Source> {
  const { data } = options;
  const idColumn = options.idColumn ?? half.idColumn;
  const source = await Source.open(data, {
    ...options,
    schema: half.preprocess.schema,
    idColumn,
    idFormat: options.idFormat ?? half.idFormat,
    idOptional: idColumn === undefined,
    labelColumn: command === 'predict' ? (options.labelColumn ?? half.labelColumn) : undefined,
    labelOptional: options.labelColumn === undefined,
    weightColumn: options.weightColumn ?? (wantsFigures(options) ? half.weightColumn : undefined),
    weightOptional: options.weightColumn === undefined || !wantsFigures(options),
  });
  if (source.layout === 'file' && source.first.rowCount === 0)
    throw invalidArgument(`${data} has no rows. Check --data.`);
  return source;
}
