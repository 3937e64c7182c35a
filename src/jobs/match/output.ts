import { writeAtomically } from '../../core/files.js';
import { splitColumns } from '../../data/ids/id-format.js';
import type { RowIds } from '../../data/ids/row-ids.js';
import type { JobContext } from '../../run/context.js';
import { cellOf } from '../../core/csv.js';
import { counted } from '../../core/text.js';

const ROWS_PER_PIECE = 2048;
/** A single word, or a phone number. It can call nothing in a spreadsheet, even if it starts as a formula does. */
const HARMLESS = /^[+@-]?[\w.-]*$|^\+[\d ().-]*\d$/;

/** Writes a CSV of the rows' ids as the data spells them. The file appears only when it is whole. */
export async function writeSharedIds(
  path: string,
  ids: RowIds,
  rows: Int32Array,
  { logger, stop }: JobContext,
): Promise<void> {
  let guardedCount = 0;
  function idCell(text: string): string {
    if (HARMLESS.test(text)) return text;
    const cell = cellOf(text);
    if (!text.startsWith("'") && /^"?'/.test(cell)) guardedCount++;
    return cell;
  }
  const columnCount = ids.columns.length;
  const lineOf = columnCount === 1 ? idCell : (joined: string) => splitColumns(joined, columnCount).map(idCell).join();
  function* pieces(): Iterable<string> {
    yield `${ids.columns.map(cellOf).join()}\n`;
    for (let from = 0; from < rows.length; from += ROWS_PER_PIECE) {
      stop.check();
      const lines = ids.joinedSpellings(rows.subarray(from, from + ROWS_PER_PIECE)).map(lineOf);
      yield `${lines.join('\n')}\n`;
    }
  }
  await writeAtomically(path, pieces());
  if (guardedCount > 0) {
    logger.warn(
      `${path}: a ' was put before ${counted(guardedCount, 'id')} that a spreadsheet would run as a formula.`,
    );
  }
}
