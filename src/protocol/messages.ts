import type { Exchange } from '../link/bridge/exchange.js';
import { publicError } from '../core/errors.js';
import type { FedbridgeError } from '../core/errors.js';
import { parseJson } from '../core/json.js';

const MAX_JSON_BYTES = 2 ** 20;

export type Fields = Record<string, unknown>;

export function malformed(what: string): FedbridgeError {
  return publicError('PROTOCOL_VIOLATION', `The peer sent a malformed ${what}. Check that both run fedbridge.`);
}

export function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function isCount(value: unknown): value is number {
  return Number.isSafeInteger(value) && (value as number) >= 0;
}

/** One iteration in which each party says something. What comes back is an object, and otherwise unchecked. */
export async function swapJson(exchange: Exchange, name: string, own: object): Promise<Fields> {
  const bytes = Buffer.from(JSON.stringify(own));
  await exchange.start();
  await exchange.send(name, { dtype: 'uint8', shape: [bytes.length], data: bytes });
  const { data } = await exchange.receive(name);
  await exchange.commit();
  const value = data instanceof Uint8Array && data.length <= MAX_JSON_BYTES && parseJson(Buffer.from(data));
  if (!isFields(value)) throw malformed(name);
  return value;
}
