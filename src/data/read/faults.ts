import { FedbridgeError, messageOf, systemCodeOf } from '../../core/errors.js';
import { formatCount, printable, quoted } from '../../core/text.js';

/** A file, and what its rows are counted in. */
export interface Origin {
  readonly path: string;
  readonly unit: 'line' | 'row' | 'record';
  /** For a table in several parts: the file that a place lies in, and the place within it. */
  readonly locatePart?: (place: number) => { origin: Origin; place: number };
}

export function dataError(message: string, cause?: unknown): FedbridgeError {
  return new FedbridgeError('INVALID_DATA', message, { cause });
}

/** Such as `data.csv, line 7, column "age"`. */
export function locate(origin: Origin, place: number, column?: string): string {
  const part = origin.locatePart?.(place) ?? { origin, place };
  return `${part.origin.path}, ${part.origin.unit} ${part.place}${column === undefined ? '' : `, column ${quoted(column)}`}`;
}

/** Such as `line 7`, for a message that has named the file already. */
export function placeName(origin: Origin, place: number): string {
  return origin.locatePart ? locate(origin, place) : `${origin.unit} ${place}`;
}

/** A file with no rows. Among the blocks or parts of a directory, it is passed over. */
export class EmptyFileError extends FedbridgeError {
  constructor(message: string) {
    super('INVALID_DATA', message);
  }
}

export function readFailure(path: string, cause: unknown): FedbridgeError {
  if (cause instanceof FedbridgeError) return cause;
  const code = systemCodeOf(cause);
  if (code === 'ENOENT') return dataError(`${path} does not exist. Check the path.`, cause);
  const reason = printable(messageOf(cause));
  if (code?.startsWith('Z_')) return dataError(`${path} is a damaged gzip file (${reason}). Copy it again.`, cause);
  return dataError(`Cannot read ${path}: ${reason}`, cause);
}

export function listNames(names: readonly string[], maxShown = 12): string {
  const shown = names.slice(0, maxShown).map(quoted).join(', ');
  return names.length > maxShown ? `${shown} and ${formatCount(names.length - maxShown)} more` : shown;
}
