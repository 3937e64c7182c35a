import { once } from 'node:events';
import { access, constants, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import type { Writable } from 'node:stream';
import { joined } from '../../core/arrays.js';
import { messageOf } from '../../core/errors.js';
import { writeAtomically, writeFailure } from '../../core/files.js';
import { predictionLines } from '../../data/predictions.js';
import type { Target } from '../../data/target.js';
import { invalidOption } from '../options.js';
import { scoresOf } from '../scores.js';
import type { Scores } from '../summary.js';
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
  if (resolve(out) === resolve(data)) throw invalidOption(`--out ${out} would overwrite --data. Choose another file.`);
  const existing = await stat(out).catch(() => undefined);
  if (existing && !existing.isFile())
    throw invalidOption(`--out ${out} is not a plain file. Give the name of a CSV file to write.`);
  await access(dirname(resolve(out)), constants.W_OK).catch((cause: unknown) => {
    throw invalidOption(`Cannot write --out ${out}: ${messageOf(cause)}`);
  });
}

/** Writes the blocks as they come. A file appears only when it is whole. */
export async function writePredictions(
  out: string | Writable,
  target: Target,
  blocks: AsyncIterable<ScoredBlock>,
): Promise<PredictResult> {
  const result = { rows: 0, scored: 0 };
  const labelled: [logits: Float32Array[], labels: Float32Array[]] = [[], []];
  async function* pieces(): AsyncIterable<string> {
    let [piece] = predictionLines([]);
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
  else for await (const piece of pieces()) await write(out, piece);
  const [logits, labels] = labelled.map(joined);
  return { ...result, scores: labels.length > 0 ? scoresOf(target, logits, labels) : undefined };
}

async function write(stream: Writable, text: string): Promise<void> {
  if (!stream.write(text))
    await once(stream, 'drain').catch((cause: unknown) => Promise.reject(writeFailure('the predictions', cause)));
}
