// One round trip of serving: the leader asks for ids, and the follower says which it has and sends their activations.
import type { Features } from '../../data/features/preprocess.js';
import type { IdIndex } from '../../data/ids/id-index.js';
import type { RowIds, WrittenId } from '../../data/ids/row-ids.js';
import type { Prediction } from '../scoring/predictions.js';
import type { Target } from '../../data/features/target.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import { malformed } from '../../protocol/messages.js';
import { receiveLogits, sendActivations } from '../../protocol/joint-inference.js';
import type { InferenceContext } from '../../protocol/joint-inference.js';
import { predictionsFor } from '../scoring/scorer.js';

export const MAX_IDS_PER_ROUND = 4096;
const MAX_ID_BYTES = 2 ** 16;
const ANSWER = { unknown: 0, known: 1, overLimit: 2 } as const;

/** This party's rows, encoded once and found by id. */
export interface RowsById {
  ids: RowIds;
  rowOf: IdIndex;
  features: Features;
}

/** Resolves to undefined if the follower is over its limit. An id that the leader lacks is never sent. */
export async function askFollower(
  context: InferenceContext,
  { ids: ownIds, rowOf, features }: RowsById,
  target: Target,
  ids: WrittenId[],
): Promise<Prediction[] | undefined> {
  const { exchange } = context;
  const keys = ids.map((id) => ownIds.keyOf(id) ?? '');
  const asked = keys.flatMap((key, at) => (rowOf.has(key) ? [at] : []));
  await exchange.start();
  await exchange.send('ids', {
    dtype: 'string',
    shape: [asked.length],
    data: asked.map((at) => Buffer.from(keys[at])),
  });
  const answers = await receiveBytes(exchange, 'answers', asked.length);
  await exchange.commit();
  if (answers.includes(ANSWER.overLimit)) return undefined;

  const scored = asked.filter((_, at) => answers[at] === ANSWER.known);
  if (scored.length === 0) return predictionsFor(target, ids, scored, new Float32Array());
  const inputs = features.gather(Int32Array.from(scored, (at) => rowOf.get(keys[at]) as number));
  return predictionsFor(target, ids, scored, (await receiveLogits(context, { inputs, rowCount: scored.length })).data);
}

/** `permit` decides on the ids, and has recorded them by the time it resolves. */
export async function answerLeader(
  context: InferenceContext,
  { rowOf, features }: RowsById,
  permit: (ids: string[]) => Promise<boolean>,
): Promise<void> {
  const { exchange } = context;
  await exchange.start();
  const { data } = await exchange.receive('ids');
  if (!Array.isArray(data) || data.length > MAX_IDS_PER_ROUND || data.some(({ length }) => length > MAX_ID_BYTES))
    throw malformed('list of ids');
  const ids = data.map((bytes) => Buffer.from(bytes).toString());
  const isPermitted = ids.length === 0 || (await permit(ids));
  const rows = Int32Array.from(isPermitted ? ids.flatMap((id) => rowOf.get(id) ?? []) : []);
  const answers = Uint8Array.from(ids, (id) => (isPermitted ? Number(rowOf.has(id)) : ANSWER.overLimit));
  await sendBytes(exchange, 'answers', answers);
  await exchange.commit();
  if (rows.length > 0) await sendActivations(context, features.gather(rows));
}
