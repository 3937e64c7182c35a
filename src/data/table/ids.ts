import type { FedbridgeError } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { counted, flagOf, formatCount, quoted } from '../../core/text.js';
import { IdFormat, InvalidId } from '../ids/id-format.js';
import { IdIndex } from '../ids/id-index.js';
import { PackedIds } from '../ids/packed-ids.js';
import { mayBeRounded, ROUNDING_ADVICE, RoundingDetector } from '../ids/rounding.js';
import { RowIds } from '../ids/row-ids.js';
import { hashText, isList, textOf } from '../read/cells.js';
import { dataError, locate, placeName } from '../read/faults.js';
import { MAX_ID_CHARS } from '../read/limits.js';
import type { Batch, Cell, RowSource } from '../read/row-source.js';
import type { SelectedColumn } from './inference/schema.js';
import type { ReadOptions } from './table.js';

const TOTALS_ROW = /^(grand )?(totals?|sum):?$/i;
const NOT_ASCII = /\P{ASCII}/u;

/** A repeated or empty id. What to advise depends on the rest of the file, so `explainRefusal` completes the message. */
export class RefusedId extends Error {
  constructor(
    message: string,
    readonly isEmpty: boolean,
  ) {
    super(message);
  }
}

/** Makes the key of a row's id from its cells. */
class IdReader {
  readonly format: IdFormat;

  constructor(
    private readonly source: RowSource,
    private readonly columns: SelectedColumn[],
    options: ReadOptions,
  ) {
    this.format = new IdFormat(options.idFormat);
    this.format.checkColumnCount(columns.length);
  }

  /** The id columns of a row, as the file spells them. */
  textsOf(row: Cell[], place: number): string[] {
    return this.columns.map(({ index }, column) => this.textOf(row[index], place, column));
  }

  keyOf(texts: string[], place: number): string {
    try {
      const isPlain = this.source.format === 'tfrecord' || !texts.some((text) => NOT_ASCII.test(text));
      return this.format.keyOf(isPlain ? texts : texts.map((text) => text.normalize()));
    } catch (caught) {
      throw caught instanceof InvalidId ? dataError(`${this.locate(place, caught.column)}: ${caught.message}`) : caught;
    }
  }

  /** Without a column, it names all of the id columns. */
  locate(place: number, column?: number): string {
    const names = this.columns.map(({ name }) => name);
    return locate(this.source, place, column === undefined ? names.join() : names[column]);
  }

  private textOf(cell: Cell, place: number, column: number): string {
    if (isList(cell) || (typeof cell === 'number' && Math.abs(cell) > Number.MAX_SAFE_INTEGER)) {
      const found = isList(cell) ? 'a list' : 'a floating-point number, which has lost digits';
      throw dataError(`${this.locate(place, column)}: the id is ${found}. Store ids as text.`);
    }
    if (typeof cell === 'string' && cell.length > MAX_ID_CHARS) {
      throw dataError(
        `${this.locate(place, column)}: the id has ${formatCount(cell.length)} characters, and the limit is ` +
          `${formatCount(MAX_ID_CHARS)}. Check ${flagOf('idColumn')}.`,
      );
    }
    // The example id check hashes the very bytes of a TFRecord's ids.
    if (this.source.format === 'tfrecord') return String(cell ?? '');
    return Number.isNaN(cell) ? '' : textOf(cell);
  }
}

/** Collects the ids, and applies the rule for repeated and empty ones. */
export class IdCollector {
  private readonly reader: IdReader;
  private readonly ids: RowIds;
  private readonly index: IdIndex;
  private readonly rounding = new RoundingDetector();
  private skippedCount = 0;

  constructor(
    private readonly source: RowSource,
    columns: SelectedColumn[],
    private readonly options: ReadOptions,
    private readonly placeOfRow: (row: number) => number,
  ) {
    this.reader = new IdReader(source, columns, options);
    this.ids = new RowIds(
      columns.map(({ name }) => name),
      this.reader.format,
    );
    this.index = new IdIndex(this.ids, options.duplicates === 'keep' ? 0 : source.rowEstimate);
  }

  /** Returns a function to call for each of the batch's rows in turn. It adds the id, and says whether the row is kept. */
  adderFor({ rows, places }: Batch): (i: number) => boolean {
    const { reader, ids, index, rounding } = this;
    const { duplicates = 'refuse' } = this.options;
    const allTexts = rows.map((row, i) => reader.textsOf(row, places[i]));
    const keys = allTexts.map((texts, i) => reader.keyOf(texts, places[i]));
    const hashes = duplicates === 'keep' ? undefined : index.prefetch(keys);
    return (i) => {
      const texts = allTexts[i];
      const key = keys[i];
      for (const text of texts) rounding.add(text, places[i]);
      if (hashes) {
        const earlierRow = key === '' ? undefined : index.add(key, ids.length, hashes[i]);
        if (key === '' || earlierRow !== undefined) {
          if (duplicates === 'refuse') throw this.refusal(texts, places[i], earlierRow);
          this.skippedCount++;
          return false;
        }
      }
      ids.pushSpelt(key, texts);
      return true;
    };
  }

  finish(): RowIds {
    const { ids } = this;
    this.index.free();
    const [lastId] = ids.length > 0 ? ids.spelling(ids.length - 1) : [''];
    if (['csv', 'xlsx'].includes(this.source.format) && TOTALS_ROW.test(lastId)) {
      const where = this.reader.locate(this.placeOfRow(ids.length - 1), 0);
      throw dataError(`${where}: ${quoted(lastId)} looks like a row of totals. Remove that row.`);
    }
    if (this.options.logger) this.warn(this.options.logger);
    return ids;
  }

  private warn(logger: Logger): void {
    const rounded = this.rounding.found;
    if (rounded) {
      logger.warn(
        `${this.reader.locate(rounded.place)}: ${counted(rounded.count, 'id')} such as ${quoted(rounded.text)} ` +
          `seem to have lost digits, so different people may have one id. ${ROUNDING_ADVICE}`,
      );
    }
    if (this.skippedCount > 0)
      logger.warn(`${this.source.path}: left out ${counted(this.skippedCount, 'row')} with a repeated or empty id.`);
  }

  private refusal(texts: string[], place: number, earlierRow: number | undefined): Error {
    const { reader } = this;
    if (earlierRow === undefined)
      return new RefusedId(`${reader.locate(place, texts.indexOf(''))}: the id is empty.`, true);
    const [id, earlier] = [texts, this.ids.spelling(earlierRow)].map((each) => each.map(quoted).join(', '));
    const otherSpelling = id === earlier ? '' : `, as ${earlier}`;
    const fault =
      `${reader.locate(place)}: the id ${id} is also on ${placeName(this.source, this.placeOfRow(earlierRow))}` +
      `${otherSpelling}.`;
    if (!texts.some(mayBeRounded)) return new RefusedId(fault, false);
    return dataError(`${fault} It seems to have lost digits, so these may be different people. ${ROUNDING_ADVICE}`);
  }
}

/**
 * Completes the refusal with advice. It offers to keep each id's first row only if a second pass over the file shows
 * that this loses nothing: every repeated row is a copy, in all the columns that are `used`.
 */
export async function explainRefusal(
  { message, isEmpty }: RefusedId,
  file: { source: RowSource; idColumns: SelectedColumn[]; used: number[]; batches: AsyncIterable<Batch> },
  options: ReadOptions,
): Promise<FedbridgeError> {
  const reader = new IdReader(file.source, file.idColumns, options);
  const ids = new PackedIds();
  const index = new IdIndex(ids);
  const rowHashes: number[] = [];
  const others = file.used.filter((column) => !file.idColumns.some(({ index }) => index === column));

  async function areAllCopies(): Promise<boolean> {
    for await (const { rows, places } of file.batches) {
      for (const [i, row] of rows.entries()) {
        const texts = reader.textsOf(row, places[i]);
        const key = reader.keyOf(texts, places[i]);
        if (key === '') continue;
        const hash = others.reduce((sum, column) => hashText(String(row[column]).trim(), sum), 0) | 0;
        const earlierRow = index.add(key, ids.length);
        if (earlierRow === undefined) {
          ids.push(key);
          rowHashes.push(hash);
        } else if (rowHashes[earlierRow] !== hash || texts.some(mayBeRounded)) return false;
      }
    }
    return true;
  }

  const keepFirst = `give ${flagOf('duplicates')} first`;
  // Another fault further on is reported once this one is mended.
  if (await areAllCopies().catch(() => false)) {
    const advice = isEmpty
      ? `Fill it in, or ${keepFirst} to leave out such rows.`
      : `Remove one of them, or ${keepFirst} to keep the first.`;
    return dataError(`${message} ${advice}`);
  }
  if (isEmpty) return dataError(`${message} Fill it in, or remove the row.`);
  return dataError(
    `${message} Rows with one id may hold different values. If it takes several columns to tell them apart, name ` +
      `them all, as in ${flagOf('idColumn')} customer,month. Otherwise merge the rows, or remove the wrong ones.`,
  );
}
