import { fstatSync } from 'node:fs';
import { access, constants, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import type { Writable } from 'node:stream';
import { joined } from '../../core/tensor.js';
import { deferred } from '../../core/deferred.js';
import { invalidArgument, messageOf, toFedbridgeError } from '../../core/errors.js';
import { writeAtomically, writeFailure } from '../../core/files.js';
import type { Logger } from '../../core/logger.js';
import { escapeControls } from '../../core/text.js';
import type { JobContext } from '../../run/context.js';
import { predictionLines } from '../scoring/predictions.js';
import type { Target } from '../../data/features/target.js';
import { scoresOf } from '../../metrics/scores.js';
import type { Scores } from '../../run/summary.js';
import type { ScoredBlock } from './score-block.js';

const PIECE_CHARACTERS = 2 ** 16;

export interface PredictResult {
  /** The rows that got a prediction. */
  scored: number;
  /** On the leader, all its rows. */
  rows?: number;
  /** On the leader, if its data has labels. */
  scores?: Scores;
}

export async function checkOutput(out: string, data: string): Promise<void> {
  if (resolve(out) === resolve(data))
    throw invalidArgument(`--out ${out} would overwrite --data. Choose another file.`);
  const existing = await stat(out).catch(() => undefined);
  if (existing && !existing.isFile())
    throw invalidArgument(`--out ${out} is not a plain file. Give the name of a CSV file to write.`);
  await access(dirname(resolve(out)), constants.W_OK).catch((cause: unknown) => {
    throw invalidArgument(`Cannot write --out ${out}: ${messageOf(cause)}`);
  });
}

/** Writes the blocks as they come. A file appears only when it is whole. */
export async function writePredictions(
  out: string | Writable,
  target: Target,
  idColumns: readonly string[] | undefined,
  blocks: AsyncIterable<ScoredBlock>,
  { stop, logger }: JobContext,
): Promise<PredictResult> {
  const result = { rows: 0, scored: 0 };
  const labelled: [logits: Float32Array[], labels: Float32Array[]] = [[], []];
  async function* pieces(): AsyncIterable<string> {
    let [piece] = predictionLines([], idColumns);
    for await (const { predictions, logits, labels } of blocks) {
      result.rows += predictions.length;
      result.scored += predictions.filter(({ prediction }) => prediction !== null).length;
      labelled[0].push(logits);
      labelled[1].push(labels);
      let isHeader = true;
      for (const line of predictionLines(predictions)) {
        if (!isHeader) piece += line;
        isHeader = false;
        if (piece.length < PIECE_CHARACTERS) continue;
        yield piece;
        piece = '';
      }
    }
    yield piece;
  }
  if (typeof out === 'string') await writeAtomically(out, pieces());
  else
    for await (const piece of mayReachTerminal(out) ? escaped(pieces(), logger) : pieces())
      await write(out, piece, stop.signal);
  const [logits, labels] = labelled.map(joined);
  return { ...result, scores: labels.length > 0 ? scoresOf(target, logits, labels) : undefined };
}

/** A pipe often ends at a terminal too. Standard output that goes to a file does not. */
function mayReachTerminal(stream: Writable): boolean {
  return stream === process.stdout
    ? !fstatSync(process.stdout.fd).isFile()
    : 'isTTY' in stream && stream.isTTY === true;
}

async function* escaped(pieces: AsyncIterable<string>, logger: Logger): AsyncIterable<string> {
  let hasWarned = false;
  for await (const piece of pieces) {
    const safe = escapeControls(piece);
    if (safe !== piece && !hasWarned) {
      logger.warn(
        'Control characters in ids or labels are written as escapes here. --out FILE keeps them as they are.',
      );
      hasWarned = true;
    }
    yield safe;
  }
}

/** A stream that nobody reads must not outlast an abort. */
async function write(stream: Writable, text: string, signal: AbortSignal | undefined): Promise<void> {
  signal?.throwIfAborted();
  const written = deferred();
  const giveUp = (): void => written.reject(toFedbridgeError(signal?.reason));
  signal?.addEventListener('abort', giveUp);
  stream.write(text, (error) => (error ? written.reject(writeFailure('the predictions', error)) : written.resolve()));
  await written.promise.finally(() => signal?.removeEventListener('abort', giveUp));
}
