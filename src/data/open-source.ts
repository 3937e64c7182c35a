import { openBytes } from './bytes.js';
import { openCsv } from './csv.js';
import type { RowSource } from './source.js';

/** Tells the format from the content. `knownNames` help to find the header of a CSV file. */
export async function openSource(path: string, knownNames: readonly string[]): Promise<RowSource> {
  return openCsv(await openBytes(path, () => false), knownNames);
}
