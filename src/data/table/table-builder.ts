import { formatCount } from '../../core/text.js';
import { type ColumnBuilder, columnBuilders } from './storage/column-builders.js';
import { dataError, EmptyFileError } from '../read/faults.js';
import { withRoom } from './storage/column.js';
import { IdCollector } from './ids.js';
import { FlagBuilder, LabelBuilder } from './labels.js';
import { copyText, isList } from '../read/cells.js';
import { MAX_ROWS } from '../read/limits.js';
import type { Selection } from './select-columns.js';
import type { Batch, Cell, RowSource } from '../read/row-source.js';
import type { ColumnFormat } from './inference/schema.js';
import type { ColumnFormats } from './inference/type-inference.js';
import type { Column, ColumnSchema, ReadOptions, Schema, Table } from './table.js';
import { checkedWeights } from './weights.js';

/** Turns batches of cells into a table. */
export class TableBuilder {
  private rowCount = 0;
  private places = new Int32Array(0);
  private readonly ids?: IdCollector;
  private readonly labels?: LabelBuilder;
  private readonly flags?: FlagBuilder;
  private readonly testFlags?: FlagBuilder;
  private readonly columns: ColumnBuilder[];
  private readonly kept: { name: string; index: number; texts: string[] }[];

  constructor(
    private readonly source: RowSource,
    private readonly selection: Selection,
    private readonly formats: ColumnFormats,
    private readonly options: ReadOptions,
  ) {
    const { ids, valid, test } = selection;
    this.ids = ids && new IdCollector(source, ids, options, (row) => this.places[row]);
    this.labels = formats.label && new LabelBuilder(source, formats.label, !options.schema);
    this.flags = valid && new FlagBuilder(source, valid, 'validColumn');
    this.testFlags = test && new FlagBuilder(source, test, 'testColumn');
    this.columns = columnBuilders(source, formats.features, source.rowEstimate);
    this.kept = selection.kept.map(({ name, index }) => ({ name, index, texts: [] }));
  }

  add(batch: Batch): void {
    const accepted = this.acceptedRows(batch);
    const { maxRows = MAX_ROWS } = this.options;
    if (this.rowCount > maxRows) {
      const advice = maxRows === MAX_ROWS ? ' Split it into a directory of blocks.' : '';
      throw dataError(
        `${this.source.path} has more than ${formatCount(maxRows)} rows, which is the limit for one file.${advice}`,
      );
    }
    this.labels?.add(accepted);
    this.flags?.add(accepted);
    this.testFlags?.add(accepted);
    for (const column of this.columns) column.add(accepted);
    for (const { index, texts } of this.kept) for (const row of accepted.rows) texts.push(originalText(row[index]));
  }

  private acceptedRows({ rows, places }: Batch): Batch {
    const firstRow = this.rowCount;
    this.places = withRoom(this.places, firstRow + rows.length);
    const addId = this.ids?.adderFor({ rows, places });
    const accepted = rows.filter((_, i) => {
      if (addId && !addId(i)) return false;
      this.places[this.rowCount++] = places[i];
      return true;
    });
    if (accepted.length === rows.length) return { rows, places };
    return { rows: accepted, places: [...this.places.subarray(firstRow, this.rowCount)] };
  }

  /** `settings` go into the schema, unless one was given. */
  finish(settings: Omit<Schema, 'columns'>): Table {
    const { path, unit, locatePart, format } = this.source;
    const columns = this.columns.map((column) => column.finish());
    const { weight } = this.selection;
    const places = this.places.subarray(0, this.rowCount);
    const weights = weight && checkedWeights(this.source, weight.name, columns.pop() as Column, places, this.options);
    const labels = this.labels?.finish();
    // A later block may be empty, and so may a file to score.
    if (this.rowCount === 0 && !this.options.schema) throw new EmptyFileError(`${path} has column names but no rows.`);
    const ids = this.ids?.finish();
    const doubt = [...this.formats.features, this.formats.label].find((format) => format?.markDoubt)?.markDoubt;
    if (doubt) this.options.logger?.warn(doubt);
    return {
      path,
      unit,
      locatePart,
      format,
      description: this.source.describe(),
      rowCount: this.rowCount,
      idColumn: ids?.columns.join(),
      ids,
      schema: this.options.schema ?? {
        columns: this.formats.features.slice(0, columns.length).map(schemaOf),
        ...settings,
      },
      columns,
      labels,
      isValid: this.flags?.finish(),
      isTest: this.testFlags?.finish(),
      weights,
      places,
      kept: this.kept,
      hasLabel: labelTest(labels),
    };
  }
}

/** Made apart from the builder, so that the table does not keep it alive. */
function labelTest(labels: Table['labels']): Table['hasLabel'] {
  return (row) => labels !== undefined && labels.codes[row] >= 0;
}

function schemaOf({ name, kind, width, decimalMark, dateOrder, unit }: ColumnFormat): ColumnSchema {
  return {
    name,
    kind,
    width,
    ...(decimalMark === ',' && { decimalMark }),
    ...(dateOrder && { dateOrder }),
    ...(unit === 'days' && { unit }),
  };
}

/** A CSV row's last cell still has the CR of its line end. */
function originalText(cell: Cell): string {
  if (typeof cell === 'string') return copyText(cell.endsWith('\r') ? cell.slice(0, -1) : cell);
  return isList(cell) ? `[${String(cell)}]` : String(cell ?? '');
}
