// What both sides of the encrypted sums must agree on: the public polynomials, and the names and sizes of the messages.
import { randomBytes } from 'node:crypto';
import { type FedbridgeError, publicError } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import type { Role } from '../../core/role.js';
import { flagOf, formatCount } from '../../core/text.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import {
  CHUNK_ROWS,
  DEGREE,
  MAX_BINS,
  PACKED_BYTES,
  PACKED_POLYNOMIAL_BYTES,
  SECRETS_PER_BATCH,
} from './parameters.js';
import { publicPolynomials } from './samplers.js';

const NONCE_BYTES = 32;
export const REPLY_BYTES_PER_BIN = 8;

export interface SumsOptions {
  /** By default as many as there are cores, or none for a small job. */
  threads?: number;
  /** Called as the set-up goes on, with counts of bins. */
  onProgress?: (done: number, total: number) => void;
}

/** One iteration. Each party gives a nonce, so that neither chooses the polynomials alone. */
export async function agreeOnPolynomials(exchange: Exchange, role: Role, rowCount: number): Promise<Uint32Array> {
  const own = randomBytes(NONCE_BYTES);
  await exchange.start();
  await sendBytes(exchange, 'nonce', own);
  const peer = await receiveBytes(exchange, 'nonce', NONCE_BYTES);
  await exchange.commit();
  const seed = deriveSeed('fedbridge encrypted sums v1', ...(role === 'leader' ? [own, peer] : [peer, own]));
  return publicPolynomials(seed, 1 + Math.ceil(rowCount / DEGREE));
}

export function checkBinCount(binCount: number): void {
  if (binCount <= MAX_BINS) return;
  throw publicError(
    'LIMIT_EXCEEDED',
    `The follower's columns have ${formatCount(binCount)} bins in all, and the limit is ${formatCount(MAX_BINS)}. ` +
      `Lower the leader's ${flagOf('bins')}, or leave out columns with the follower's ${flagOf('exclude')}.`,
  );
}

/** The messages of the hint, each for a batch of bins. */
export function hintMessages(binCount: number): { name: string; from: number; to: number }[] {
  return Array.from({ length: Math.ceil(binCount / SECRETS_PER_BATCH) }, (_, i) => ({
    name: `hint.${i}`,
    from: i * SECRETS_PER_BATCH,
    to: Math.min(binCount, (i + 1) * SECRETS_PER_BATCH),
  }));
}

export interface ChunkMessage {
  name: string;
  query: number;
  firstRow: number;
  byteCount: number;
}

/** The messages of some queries that travel together. */
export function chunkMessages(queryCount: number, rowCount: number): ChunkMessage[] {
  const chunkCount = Math.ceil(rowCount / CHUNK_ROWS);
  return Array.from({ length: queryCount * chunkCount }, (_, i) => {
    const firstRow = (i % chunkCount) * CHUNK_ROWS;
    const coefficientCount = Math.min(CHUNK_ROWS, rowCount - firstRow) + (firstRow === 0 ? DEGREE : 0);
    const query = Math.floor(i / chunkCount);
    return { name: `query.${i}`, query, firstRow, byteCount: coefficientCount * PACKED_BYTES };
  });
}

export const replyName = (query: number): string => `reply.${query}`;

/** The bytes that cross the link, both ways together. They depend on nothing else. */
export function trafficOf(rowCount: number, binCount: number): { setUpBytes: number; queryBytes: number } {
  return {
    setUpBytes: binCount * PACKED_POLYNOMIAL_BYTES,
    queryBytes: (DEGREE + rowCount) * PACKED_BYTES + binCount * REPLY_BYTES_PER_BIN,
  };
}

export function outOfRange(name: string): FedbridgeError {
  return publicError('PROTOCOL_VIOLATION', `The tensor "${name}" holds a residue that is not below its prime.`);
}
