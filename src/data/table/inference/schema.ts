// What type inference decides about a column, and the errors that say it could not decide.
import { FedbridgeError } from '../../../core/errors.js';
import { locate, type Origin } from '../../read/faults.js';
import type { DateOrder } from '../values/dates.js';
import type { MissingValues } from '../values/missing.js';
import type { DecimalMark } from '../values/numbers.js';

export const VARYING = 0;

export interface ColumnSchema {
  name: string;
  kind: 'number' | 'date' | 'category';
  /** Values in each row: more than 1 for a list, and VARYING for lists of varying length. */
  width: number;
  /** For later files that do not show it themselves. */
  decimalMark?: DecimalMark;
  dateOrder?: DateOrder;
  /** What stands beside each of its numbers, such as `$` or `kg`. A stored schema keeps only `days`, for durations. */
  unit?: string;
}

/** The feature columns, and the options that later files must be read with too. */
export interface Schema {
  columns: ColumnSchema[];
  missing?: string[];
  decimalMark?: DecimalMark;
  /** For a later file that is not UTF-8. */
  encoding?: string;
}

export interface SelectedColumn {
  name: string;
  /** Its position in the file. */
  index: number;
  /** What flags or a saved schema have settled about it. */
  given?: Partial<ColumnSchema>;
}

/** All that is needed to parse a column of one file. */
export interface ColumnFormat extends ColumnSchema {
  index: number;
  missing: MissingValues;
  /** A warning that the decimal mark may be the wrong one. */
  markDoubt?: string;
  /** The format was inferred from the first rows alone. */
  isGuess: boolean;
  /** Nothing has shown whether a comma in a number marks decimals or thousands. */
  isMarkUnknown?: boolean;
  /** A flag or a saved schema chose the kind. */
  isKindGiven: boolean;
}

/** A cell that does not fit the inferred format. If every row was used to infer it, the file must have changed. */
export class InferenceMismatch extends FedbridgeError {
  constructor(origin: Origin, place: number, column: string) {
    super('INVALID_DATA', `${locate(origin, place, column)}: the file changed while it was being read. Try again.`);
  }
}

/** A column whose values are ambiguous, or not all of one kind. */
export class ColumnError extends FedbridgeError {
  constructor(
    readonly column: string,
    message: string,
  ) {
    super('INVALID_DATA', message);
  }
}
