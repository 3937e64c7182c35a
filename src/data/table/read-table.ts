import { setImmediate as nextTurn } from 'node:timers/promises';
import { dateOrderOf } from './dates.js';
import { readFailure } from '../read/faults.js';
import { openSource } from '../read/detect-format.js';
import { type Selection, selectColumns } from './select-columns.js';
import type { Batch, RowSource } from '../read/row-source.js';
import { ColumnFault, Misfit, type Readings, Survey } from './type-inference.js';
import type { ReadOptions, Table } from './table.js';
import { TableBuilder } from './table-builder.js';
import { warnOfOddColumns } from './warnings.js';

const GUESS_ROWS = 200;
const GUESS_CELLS = 100_000;
const MAX_BUSY_MS = 20;

/** Reads a CSV, Parquet or TFRecord file, which is told from its content. */
export async function readTable(path: string, options: ReadOptions = {}): Promise<Table> {
  try {
    const source = await openSource(path, options);
    const reader = new TableReader(source, selectColumns(source, options), options);
    const table = (await reader.readByGuess()) ?? (await reader.readAfterFullSurvey());
    if (!options.schema) warnOfOddColumns(source, table, options);
    return table;
  } catch (caught) {
    throw readFailure(path, caught);
  }
}

/** The two ways to read a file; survey.ts says why there are two. */
class TableReader {
  constructor(
    private readonly source: RowSource,
    private readonly selection: Selection,
    private readonly options: ReadOptions,
  ) {}

  /** Undefined if the first rows turn out not to show how the file is read. */
  async readByGuess(): Promise<Table | undefined> {
    const survey = await this.survey(Math.min(GUESS_ROWS, Math.ceil(GUESS_CELLS / this.selection.features.length)));
    let readings: Readings;
    try {
      readings = survey.readings(true);
    } catch (caught) {
      if (caught instanceof ColumnFault) return undefined;
      throw caught;
    }
    return this.read(readings).catch((caught: unknown) => {
      if (caught instanceof Misfit) return undefined;
      throw caught;
    });
  }

  async readAfterFullSurvey(): Promise<Table> {
    return this.read((await this.survey(Infinity)).readings(false));
  }

  private async survey(maxRows: number): Promise<Survey> {
    const { dateFormat } = this.options;
    const survey = new Survey(
      this.source,
      this.selection,
      dateFormat === undefined ? undefined : dateOrderOf(dateFormat),
    );
    let rowsLeft = maxRows;
    for await (const { rows, places } of this.batches(maxRows)) {
      survey.add({ rows: rows.slice(0, rowsLeft), places });
      if ((rowsLeft -= rows.length) <= 0) break;
    }
    return survey;
  }

  private async read(readings: Readings): Promise<Table> {
    const builder = new TableBuilder(this.source, this.selection, readings, this.options);
    for await (const batch of this.batches()) builder.add(batch);
    return builder.finish();
  }

  /** Gives the event loop its turns, since heartbeats run on it. */
  private async *batches(maxRows = Infinity): AsyncIterable<Batch> {
    const { id, label, valid, features } = this.selection;
    const wanted = [id, label, valid, ...features].flatMap((column) => column?.index ?? []);
    let turnAtMs = performance.now();
    for await (const batch of this.source.batches(wanted, maxRows)) {
      yield batch;
      if (performance.now() - turnAtMs < MAX_BUSY_MS) continue;
      await nextTurn();
      turnAtMs = performance.now();
    }
  }
}
