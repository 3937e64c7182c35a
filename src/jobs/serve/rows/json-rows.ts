import { formatCount } from '../../../core/text.js';
import type { DriftMonitor } from '../../../data/checks/drift.js';
import { encodeRows } from '../../../data/features/preprocess.js';
import type { Features, Preprocess } from '../../../data/features/preprocess.js';
import { InvalidId } from '../../../data/ids/id-format.js';
import type { RowIds, WrittenId } from '../../../data/ids/row-ids.js';
import { fold, textOf } from '../../../data/read/cells.js';
import { dataError, locate } from '../../../data/read/faults.js';
import { asJsonRow } from '../../../data/read/formats/json/objects.js';
import type { JsonRow } from '../../../data/read/formats/json/objects.js';
import { tableFromRows } from '../../../data/table/read-table.js';
import { allRows } from '../../../data/table/source.js';
import type { ReadOptions } from '../../../data/table/table.js';

/** The longest id that a released follower takes. */
export const MAX_ID_BYTES = 2 ** 16;

export interface Id {
  written: WrittenId;
  /** The form in which the parties compare it. */
  key: string;
}

/** Reads rows that come as JSON objects. Its errors name `origin`, the row and the field. */
export class JsonRows {
  private readonly origin: { path: string; unit: 'row' };
  private readonly featureNames: string[];
  private readonly knownNames: Set<string>;

  constructor(
    origin: string,
    private readonly preprocess: Preprocess,
    readonly ids: RowIds,
    private readonly reading: Pick<ReadOptions, 'dateFormat' | 'decimalMark' | 'missing'>,
    private readonly drift: DriftMonitor,
  ) {
    this.origin = { path: origin, unit: 'row' };
    this.featureNames = preprocess.schema.columns.map(({ name }) => name);
    const names = ['id', ...ids.columns, ...this.featureNames];
    this.knownNames = new Set([...names, ...names.map(fold)]);
  }

  idsOf(rows: readonly unknown[]): Id[] {
    return rows.map((row, at) => this.idOf(asJsonRow(row, this.origin, at + 1), at + 1));
  }

  /** The names of the fields that are neither the id nor a feature, each once. */
  unknownFieldsOf(rows: readonly unknown[]): string[] {
    const { knownNames } = this;
    const unknown = new Set<string>();
    for (const row of rows) for (const name in row as JsonRow) if (!knownNames.has(name)) unknown.add(name);
    return [...unknown].filter((name) => !knownNames.has(fold(name)));
  }

  /** Reads the rows as a file would be read: in the formats of training, unless their values show another. */
  async read(rows: readonly unknown[]): Promise<Features> {
    return (await this.readAsTrained(rows)) ?? this.encode(rows, false);
  }

  /**
   * Undefined unless every value fits the formats of training. No row can then change how another is read, as "1,5"
   * would change "1,250", so the rows of several requests may be read together.
   */
  readAsTrained(rows: readonly unknown[]): Promise<Features | undefined> {
    return this.encode(rows, true).catch(() => undefined);
  }

  async fitAsTrained(rows: readonly unknown[]): Promise<boolean> {
    return (await this.encode(rows, true, false).catch(() => undefined)) !== undefined;
  }

  private async encode(rows: readonly unknown[], keepsFormats: boolean, isScored = true): Promise<Features> {
    const { preprocess, origin, reading } = this;
    const table = await tableFromRows(origin.path, rows, { ...reading, schema: preprocess.schema, keepsFormats });
    const everyRow = allRows(table);
    const features = encodeRows(preprocess, table, everyRow);
    if (isScored) this.drift.add(table, everyRow);
    return features;
  }

  /** The id stands under the names of its columns, or else under `id`, where several columns make a list. */
  private idOf(row: JsonRow, place: number): Id {
    const { columns, format } = this.ids;
    const fault = (column: number, text: string): Error =>
      dataError(`${locate(this.origin, place, columns[column])}: ${text}`);
    const texts = columns.map((name, column) => {
      const value = fieldOf(row, name) ?? this.plainId(row)[column] ?? '';
      const isText = typeof value === 'string' || Number.isSafeInteger(value);
      if (!isText) throw fault(column, 'the id must be text or a whole number.');
      const text = textOf(value as string | number);
      if (text === '') throw fault(column, 'the id is absent or empty.');
      return text;
    });
    try {
      const key = format.keyOf(texts.map((text) => text.normalize()));
      if (Buffer.byteLength(key) > MAX_ID_BYTES) throw fault(0, `the id is over ${formatCount(MAX_ID_BYTES)} bytes.`);
      return { written: texts.length === 1 ? texts[0] : texts, key };
    } catch (caught) {
      throw caught instanceof InvalidId ? fault(caught.column, caught.message) : caught;
    }
  }

  private plainId(row: JsonRow): unknown[] {
    if (this.featureNames.some((name) => fold(name) === 'id')) return [];
    const parts = [fieldOf(row, 'id')].flat();
    return parts.length === this.ids.columns.length ? parts : [];
  }
}

/** Names match in any letter case, as those of a file's header do. */
function fieldOf(row: JsonRow, name: string): unknown {
  if (Object.hasOwn(row, name)) return row[name];
  const folded = fold(name);
  return Object.entries(row).find(([field]) => fold(field) === folded)?.[1];
}
