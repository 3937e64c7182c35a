import { createRequire } from 'node:module';
import type * as Zod from 'zod';
import { checkFormatVersion } from '../../core/files.js';
import { printable } from '../../core/text.js';
import { dataError } from '../read/faults.js';

/** Checks JSON that a run stored. Zod is loaded only here, since a fresh run has no need of it. */
export function parseStored<Value>(json: unknown, path: string, shape: (z: typeof Zod) => Zod.ZodType<Value>): Value {
  if (typeof json === 'object' && json !== null && 'formatVersion' in json)
    checkFormatVersion(path, json.formatVersion);
  const result = shape(createRequire(import.meta.url)('zod') as typeof Zod).safeParse(json);
  if (result.success) return result.data;
  const [{ path: field, message }] = result.error.issues;
  const fault = printable(field.length > 0 ? `${field.join('.')}: ${message}` : message);
  throw dataError(`${path} is damaged (${fault}). Restore it from a copy, or train again.`);
}
