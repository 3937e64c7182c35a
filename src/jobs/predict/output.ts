import { fstatSync } from 'node:fs';
import type { Writable } from 'node:stream';
import { deferred } from '../../core/deferred.js';
import { toFedbridgeError } from '../../core/errors.js';
import { writeAtomically, writeFailure } from '../../core/files.js';
import type { Logger } from '../../core/logger.js';
import { escapeControls } from '../../core/text.js';
import type { JobContext } from '../../run/context.js';
import type { PredictionMetrics } from '../../metrics/evaluation/figures.js';
import type { Scores } from '../../run/summary.js';
import type { Measured } from './metrics.js';
import type { ScoredBlock } from './score-block.js';

export interface PredictResult {
  /** The rows that got a prediction. */
  scored: number;
  /** On the leader, all its rows. */
  rows?: number;
  /** On the leader, if its data has labels. */
  scores?: Scores;
  /** Under `fallback`, how many of the scored rows the follower lacked. */
  fallback?: number;
  /** What `metrics` or `report` was written from. */
  metrics?: PredictionMetrics;
}

/** Writes the blocks as they come. A file appears only when it is whole. */
export async function writePredictions(
  out: string | Writable,
  blocks: AsyncIterable<ScoredBlock>,
  { stop, logger }: JobContext,
): Promise<{ rows: number; fallback: number; measured: Measured[] }> {
  const result = { rows: 0, fallback: 0, measured: [] as Measured[] };
  async function* pieces(): AsyncIterable<string> {
    for await (const block of blocks) {
      if (result.measured.push(block.measured) === 1) yield block.header;
      result.rows += block.rowCount;
      result.fallback += block.fallbackCount;
      yield* block.pieces;
    }
  }
  if (typeof out === 'string') await writeAtomically(out, pieces());
  else
    for await (const piece of mayReachTerminal(out) ? escaped(pieces(), logger) : pieces())
      await write(out, piece, stop.signal);
  return result;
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
