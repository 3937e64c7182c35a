// Finds the categories that an earlier run's encodings do not know, for a run that starts from that one.
import type { Logger } from '../../core/logger.js';
import { formatCount, quoted } from '../../core/text.js';
import { compareText } from '../read/cells.js';
import { columnFinder, isMissingAt, keyAt, spanOf } from '../table/columns.js';
import { VARYING } from '../table/inference/schema.js';
import type { Table } from '../table/table.js';
import type { Encoding, Preprocess } from './encoding.js';

/** A rarer category would only be learnt by heart, so it stays among the unseen. */
const MIN_ROWS = 3;
/** Bounds the memory for one column. */
const MAX_COUNTED = 2 ** 20;

export class NewCategories {
  private readonly fields = new Map<string, { encoding: Encoding; known: Set<string>; counts: Map<string, number> }>();

  constructor(private readonly preprocess: Preprocess) {
    for (const encoding of preprocess.inputs.flatMap(({ encodings }) => encodings)) {
      if (!('vocabulary' in encoding)) continue;
      const field = this.fields.get(keyOf(encoding)) ?? { encoding, known: new Set<string>(), counts: new Map() };
      for (const category of encoding.vocabulary) field.known.add(category);
      this.fields.set(keyOf(encoding), field);
    }
  }

  /** Call it once for each block, with its training rows. */
  add(table: Table, rows: Int32Array): void {
    const findColumn = columnFinder(table);
    for (const { encoding, known, counts } of this.fields.values()) {
      const column = findColumn(encoding.column);
      const width = this.preprocess.schema.columns.find(({ name }) => name === encoding.column)?.width ?? 1;
      const add = (at: number): void => {
        const category = keyAt(column, at);
        const count = counts.get(category) ?? 0;
        if (!known.has(category) && (count > 0 || counts.size < MAX_COUNTED)) counts.set(category, count + 1);
      };
      for (const row of rows) {
        const [start, end] = spanOf(column, width, row);
        if (width !== VARYING) add(start + encoding.element);
        else for (let at = start; at < end; at++) if (!isMissingAt(column, at)) add(at);
      }
    }
  }

  /** The commonest of a field's, as many as there is `room` for. Each is given out once, and the user is told. */
  take(encoding: Encoding, room: number, logger: Logger): string[] {
    const counts = this.fields.get(keyOf(encoding))?.counts;
    const found = [...(counts ?? [])].filter(([, count]) => count >= MIN_ROWS);
    counts?.clear();
    found.sort(([a, aCount], [b, bCount]) => bCount - aCount || compareText(a, b));
    const news = `The column ${quoted(encoding.column)} has ${formatCount(found.length)} new ${found.length === 1 ? 'category' : 'categories'}`;
    if (found.length > room)
      logger.warn(`${news}, and the model has room for ${formatCount(room)}. Any other counts as unseen.`);
    else if (found.length > 0) logger.info(`${news}, which the model will learn.`);
    return found.slice(0, room).map(([category]) => category);
  }
}

const keyOf = ({ column, element }: Encoding): string => `${element} ${column}`;
