// A JSON value and named tensors as bytes: a line of JSON, the tensors' bytes in turn, and the SHA-256 of it all.
import { createHash } from 'node:crypto';
import { checkFormatVersion } from '../../core/files.js';
import { arrayOf, bytesOf } from '../../core/tensor.js';
import type { NumericArray, NumericDType, Tensors } from '../../core/tensor.js';

/** A bundle says version 1, unless its value has a `formatVersion` because older readers would misread it. */
const BUNDLE_VERSION = 2;
const DIGEST_BYTES = 32;
const ALIGNMENT = 8;
const NEWLINE = 10;

export interface Bundle<Value> {
  value: Value;
  tensors: Tensors;
}

interface Header<Value> {
  formatVersion: number;
  value: Value;
  tensors: [name: string, dtype: NumericDType, shape: readonly number[], bytes: number][];
}

const paddingAfter = (length: number): number => (ALIGNMENT - (length % ALIGNMENT)) % ALIGNMENT;

/** The pieces are views of the tensors, not copies. */
export function packBundle<Value>({ value, tensors }: Bundle<Value>): Uint8Array[] {
  const entries = Object.entries(tensors).map(([name, tensor]) => ({
    name,
    ...tensor,
    bytes: bytesOf(tensor.data as NumericArray),
  }));
  const header: Header<Value> = {
    formatVersion: (value as { formatVersion?: number } | undefined)?.formatVersion ?? 1,
    value,
    tensors: entries.map(({ name, dtype, shape, bytes }) => [name, dtype as NumericDType, shape, bytes.length]),
  };
  const pieces = [Buffer.from(`${JSON.stringify(header)}\n`), ...entries.map(({ bytes }) => bytes)].flatMap((piece) =>
    piece.length % ALIGNMENT === 0 ? [piece] : [piece, new Uint8Array(paddingAfter(piece.length))],
  );
  return [...pieces, pieces.reduce((hash, piece) => hash.update(piece), createHash('sha256')).digest()];
}

/** Undefined if the bytes are damaged. A newer format is refused by name. */
export function unpackBundle<Value>(bytes: Buffer, path: string): Bundle<Value> | undefined {
  const body = bytes.subarray(0, Math.max(0, bytes.length - DIGEST_BYTES));
  const version = /^\{"formatVersion":(\d+)/.exec(body.toString('latin1', 0, 40))?.[1];
  checkFormatVersion(path, Number(version ?? 0), BUNDLE_VERSION);
  if (!createHash('sha256').update(body).digest().equals(bytes.subarray(body.length))) return undefined;

  let at = body.indexOf(NEWLINE) + 1;
  const header = JSON.parse(body.toString('utf8', 0, at)) as Header<Value>;
  const tensors = header.tensors.map(([name, dtype, shape, length]) => {
    const from = at + paddingAfter(at);
    at = from + length;
    return [name, { dtype, shape, data: arrayOf(dtype, body.subarray(from, at)) }] as const;
  });
  return { value: header.value, tensors: Object.fromEntries(tensors) };
}

/** Puts several groups of tensors in one, under prefixes. */
export function nest(groups: Record<string, Tensors | undefined>): Tensors {
  const entries = Object.entries(groups).flatMap(([group, tensors = {}]) =>
    Object.entries(tensors).map(([name, tensor]) => [`${group}/${name}`, tensor] as const),
  );
  return Object.fromEntries(entries);
}

export function unnest(tensors: Tensors, group: string): Tensors {
  const entries = Object.entries(tensors).filter(([name]) => name.startsWith(`${group}/`));
  return Object.fromEntries(entries.map(([name, tensor]) => [name.slice(group.length + 1), tensor]));
}
