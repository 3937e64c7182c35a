// What two jobs say to each other besides tensors. A message is a JSON object with a name and a schema, and takes one
// iteration of the bridge. Whatever the peer says passes through `checked` before anything uses it. Keys that a schema
// does not know are dropped, as released peers drop ours: see `handshake.ts` for how to add something safely.
import * as z from 'zod';
import { publicError } from '../core/errors.js';
import type { FedbridgeError } from '../core/errors.js';
import { parseJson } from '../core/text.js';
import type { Exchange } from '../link/bridge/exchange.js';
import { sendBytes } from './bytes.js';

const MAX_MESSAGE_BYTES = 2 ** 20;

export interface Message<Value> {
  name: string;
  schema: z.ZodType<Value>;
  /** What an error calls each field. Any other fault is put down to the message's name. */
  subjects?: Record<string, string>;
}

export function defineMessage<Shape extends z.ZodRawShape>(
  name: string,
  shape: Shape,
  subjects?: Partial<Record<keyof Shape, string>>,
): Message<z.infer<z.ZodObject<Shape>>> {
  return { name, schema: z.object(shape), subjects: subjects as Record<string, string> };
}

export const count = z.int().nonnegative();

/** The leader names a block of its data, or none at the end. */
export const BLOCK = defineMessage('block', { id: z.string().optional() }, { id: 'block name' });
export const BLOCK_ANSWER = defineMessage('block', { has: z.boolean() });
/** Both say it before they fail, so that each can word the error for its own user. */
export const NO_SHARED_IDS = defineMessage('no-shared-ids', {});
/** Each party of `match` says that it accepts the result. */
export const MATCHED = defineMessage('matched', {});
/** The ranks that a party has now, the fewest that it would start with, and whether it has waited long enough. */
export const WORKERS = defineMessage(
  'workers',
  { ranks: z.array(count), needs: count, givesUp: z.boolean(), key: z.string().max(64) },
  { ranks: 'list of workers' },
);
/** The leader says whether this epoch did best on the validation rows so far. */
export const VERDICT = defineMessage('verdict', { isBest: z.boolean() });
/** After the last step, each party says whether it still needs the held-back rows scored. */
export const ASSESS = defineMessage('assess', { isNeeded: z.boolean() });
/** Each party says that it holds the final checkpoint. */
export const FINISHED = defineMessage('finished', { step: count });

export function malformed(what: string): FedbridgeError {
  return publicError('PROTOCOL_VIOLATION', `The peer sent a malformed ${what}. Check that both run fedbridge.`);
}

export function checked<Value>({ name, schema, subjects }: Message<Value>, json: unknown): Value {
  const result = schema.safeParse(json);
  if (result.success) return result.data;
  throw malformed(subjects?.[String(result.error.issues[0].path[0])] ?? name);
}

/** One iteration in which each party sends JSON under the name. Resolves to the peer's, unchecked. */
export async function swapJson(exchange: Exchange, name: string, own: unknown): Promise<unknown> {
  await exchange.start();
  await sendBytes(exchange, name, Buffer.from(JSON.stringify(own)));
  const { data } = await exchange.receive(name);
  await exchange.commit();
  return data instanceof Uint8Array && data.length <= MAX_MESSAGE_BYTES ? parseJson(Buffer.from(data)) : undefined;
}

/** Both parties say the message. Resolves to the peer's. */
export async function swap<Value>(exchange: Exchange, message: Message<Value>, own: Value): Promise<Value> {
  return checked(message, await swapJson(exchange, message.name, own));
}

/** Only this party has something to say. The peer calls `hear`. */
export async function tell<Value>(exchange: Exchange, message: Message<Value>, own: Value): Promise<void> {
  await swapJson(exchange, message.name, own);
}

export async function hear<Value>(exchange: Exchange, message: Message<Value>): Promise<Value> {
  return checked(message, await swapJson(exchange, message.name, {}));
}
