import { FedbridgeError, messageOf, systemCodeOf } from '../../core/errors.js';
import { formatCount, printable, quoted } from '../../core/text.js';

/** A file, and what its rows are counted in. */
export interface Origin {
  readonly path: string;
  readonly unit: 'line' | 'row' | 'record';
}

export function dataError(message: string, cause?: unknown): FedbridgeError {
  return new FedbridgeError('INVALID_DATA', message, { cause });
}

/** Such as `data.csv, line 7, column "age"`. */
export function locate({ path, unit }: Origin, place: number, column?: string): string {
  return `${path}, ${unit} ${place}${column === undefined ? '' : `, column ${quoted(column)}`}`;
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

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${formatCount(count)} ${count === 1 ? one : many}`;
}
