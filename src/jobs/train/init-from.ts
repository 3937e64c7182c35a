// `--init-from`: the finished run that a new one starts from, and what the new one may not change.
import { invalidArgument, publicError } from '../../core/errors.js';
import { otherRole } from '../../core/role.js';
import { flagOf, quoted } from '../../core/text.js';
import { fold } from '../../data/read/cells.js';
import type { Party, TrainingOptions } from '../../methods/method.js';
import { runDirectoryOf } from '../../options/training.js';
import { disagreement } from '../../protocol/handshake.js';
import { isModelOf } from '../../run/store/files.js';
import { readTrainedHalf, type TrainedHalf } from '../../run/store/trained-half.js';

export async function readPrevious(options: TrainingOptions): Promise<TrainedHalf | undefined> {
  const { initFrom, role, method = 'network', exclude = [], columns } = options;
  if (initFrom === undefined) return undefined;
  const previous = await readTrainedHalf(initFrom, role, 'initFrom');
  for (const dir of [runDirectoryOf(options), options.exportPath]) {
    if (dir !== undefined && (await isModelOf(dir, previous.modelPath)))
      throw invalidArgument(
        `The run would overwrite --init-from ${initFrom}. Write it to another directory, with --out.`,
      );
  }
  if (previous.method !== method)
    throw invalidArgument(
      `The run in ${initFrom} has --method ${previous.method}, and this one ${method}. Give the same.`,
    );
  const lists = (names: string[], name: string): boolean => names.some((other) => fold(other) === fold(name));
  // The user may have left a column out in order to protect it, so that must not be passed over.
  for (const { name } of previous.preprocess.schema.columns) {
    const flag = lists(exclude, name) ? 'exclude' : columns && !lists(columns, name) && 'columns';
    if (!flag) continue;
    throw invalidArgument(
      `${flagOf(flag)} leaves out ${quoted(name)}, which the model in ${initFrom} takes. Keep it, or train without --init-from.`,
    );
  }
  return previous;
}

/** `peerPairing` names the run that the peer starts from. One network can learn to suit a new other half; trees cannot. */
export function checkSameStart({ options, previous, logger }: Party, peerPairing: string | undefined): void {
  const { role, method = 'network' } = options;
  if (previous?.pairing === peerPairing) return;
  if (previous && peerPairing !== undefined) {
    const advice = 'Halves of different runs do not fit together.';
    throw disagreement(role, 'the run in --init-from', previous.pairing, peerPairing, advice);
  }
  const fault = `Only the ${previous ? role : otherRole(role)} gave --init-from`;
  if (method !== 'network') throw publicError('MISMATCH', `${fault}. Give it to both, each with its half of the run.`);
  logger.warn(`${fault}, so the other half starts afresh, and much of what the two had learnt together is lost.`);
}
