import { formatCount } from '../../core/text.js';
import { type ColumnBuilder, columnBuilders } from './storage/column-builders.js';
import { dataError } from '../read/faults.js';
import { withRoom } from './storage/column.js';
import { IdCollector } from './ids.js';
import { FlagBuilder, LabelBuilder } from './labels.js';
import { MAX_ROWS } from '../read/limits.js';
import type { Selection } from './select-columns.js';
import type { Batch, RowSource } from '../read/row-source.js';
import type { ColumnFormat } from './inference/schema.js';
import type { ColumnFormats } from './inference/type-inference.js';
import type { Column, ColumnSchema, ReadOptions, Table } from './table.js';
import { checkedWeights } from './weights.js';

/** Turns batches of cells into a table. */
export class TableBuilder {
  private rowCount = 0;
  private places = new Int32Array(0);
  private readonly ids?: IdCollector;
  private readonly labels?: LabelBuilder;
  private readonly flags?: FlagBuilder;
  private readonly columns: ColumnBuilder[];

  constructor(
    private readonly source: RowSource,
    private readonly selection: Selection,
    private readonly formats: ColumnFormats,
    private readonly options: ReadOptions,
  ) {
    const { ids, valid } = selection;
    this.ids = ids && new IdCollector(source, ids, options, (row) => this.places[row]);
    this.labels = formats.label && new LabelBuilder(source, formats.label);
    this.flags = valid && new FlagBuilder(source, valid);
    this.columns = columnBuilders(source, formats.features, source.rowEstimate);
  }

  add(batch: Batch): void {
    const kept = this.keptRows(batch);
    const { maxRows = MAX_ROWS } = this.options;
    if (this.rowCount > maxRows) {
      const advice = maxRows === MAX_ROWS ? ' Split it into a directory of blocks.' : '';
      throw dataError(
        `${this.source.path} has more than ${formatCount(maxRows)} rows, which is the limit for one file.${advice}`,
      );
    }
    this.labels?.add(kept);
    this.flags?.add(kept);
    for (const column of this.columns) column.add(kept);
  }

  private keptRows({ rows, places }: Batch): Batch {
    const firstRow = this.rowCount;
    this.places = withRoom(this.places, firstRow + rows.length);
    const kept = rows.filter((row, i) => {
      if (this.ids && !this.ids.add(row, places[i])) return false;
      this.places[this.rowCount++] = places[i];
      return true;
    });
    if (kept.length === rows.length) return { rows, places };
    return { rows: kept, places: [...this.places.subarray(firstRow, this.rowCount)] };
  }

  finish(): Table {
    const { path, unit, format, description } = this.source;
    const columns = this.columns.map((column) => column.finish());
    const { weight } = this.selection;
    const places = this.places.subarray(0, this.rowCount);
    const weights = weight && checkedWeights(this.source, weight.name, columns.pop() as Column, places);
    const labels = this.labels?.finish();
    // A later block may be empty, and so may a file to score.
    if (this.rowCount === 0 && !this.options.schema) throw dataError(`${path} has column names but no rows.`);
    const ids = this.ids?.finish();
    return {
      path,
      unit,
      format,
      description,
      rowCount: this.rowCount,
      idColumn: ids?.columns.join(),
      ids,
      schema: this.options.schema ?? { columns: this.formats.features.slice(0, columns.length).map(schemaOf) },
      columns,
      labels,
      isValid: this.flags?.finish(),
      weights,
      places,
      hasLabel: labelTest(labels),
    };
  }
}

/** Made apart from the builder, so that the table does not keep it alive. */
function labelTest(labels: Table['labels']): Table['hasLabel'] {
  return (row) => labels !== undefined && labels.codes[row] >= 0;
}

function schemaOf({ name, kind, width, decimalMark, dateOrder }: ColumnFormat): ColumnSchema {
  return { name, kind, width, ...(decimalMark === ',' && { decimalMark }), ...(dateOrder && { dateOrder }) };
}
