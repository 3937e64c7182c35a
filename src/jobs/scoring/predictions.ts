import { cellOf } from '../../core/csv.js';
import type { WrittenId } from '../../data/ids/row-ids.js';

export interface Prediction {
  id: WrittenId;
  /** Null for an id that the follower lacks. */
  prediction: string | number | null;
  score: number | null;
}

/** The lines of the predictions file, each with its line break, starting with the header. One id column is `id`. */
export function* predictionLines(rows: Iterable<Prediction>, idColumns: readonly string[] = []): Iterable<string> {
  yield `${idColumns.length > 1 ? idColumns.map(cellOf).join() : 'id'},prediction,score\n`;
  for (const { id, prediction, score } of rows)
    yield `${typeof id === 'string' ? cellOf(id) : id.map(cellOf).join()},${cellOf(prediction)},${cellOf(score)}\n`;
}
