// Where a party's rows come from. A file (file-rows.ts) and a lookup service (lookup.ts) find them by id. The leader's
// may also come in the request. Both kinds of JSON are read by json-rows.ts, as the values of a file would be.
import type { Features } from '../../../data/features/preprocess.js';

export interface FoundRows {
  /** For each id that was asked for, 1 if there is a row and otherwise 0. */
  found: Uint8Array;
  /** The rows that were found, in the order asked. */
  features: Features;
}

export interface FeatureSource {
  /** The longest that a lookup may wait for something outside this process. */
  readonly timeoutMs: number;
  /** `keys` are ids in the form in which the parties compare them. */
  lookup(keys: readonly string[]): Promise<FoundRows>;
  close(): void;
}

export function markFound(rows: readonly unknown[]): Uint8Array {
  const found = new Uint8Array(rows.length);
  for (let at = 0; at < rows.length; at++) found[at] = rows[at] === undefined ? 0 : 1;
  return found;
}
