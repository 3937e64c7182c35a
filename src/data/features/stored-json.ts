import type { ZodType } from 'zod';
import { checkFormatVersion } from '../../core/files.js';
import { printable } from '../../core/text.js';
import { dataError } from '../read/faults.js';

/** Checks JSON that a run stored, and names the file and the field if it is damaged. */
export function parseStored<Value>(json: unknown, path: string, shape: ZodType<Value>, newestVersion?: number): Value {
  if (typeof json === 'object' && json !== null && 'formatVersion' in json)
    checkFormatVersion(path, json.formatVersion, newestVersion);
  const result = shape.safeParse(json);
  if (result.success) return result.data;
  const [{ path: field, message }] = result.error.issues;
  const fault = printable(field.length > 0 ? `${field.join('.')}: ${message}` : message);
  throw dataError(`${path} is damaged (${fault}). Restore it from a copy, or train again.`);
}
