// The leader's work in one round: its own rows, the follower's activations, and its half of the model.
import { hasCode, messageOf } from '../../../core/errors.js';
import type { Logger } from '../../../core/logger.js';
import type { WrittenId } from '../../../data/ids/row-ids.js';
import { dataError } from '../../../data/read/faults.js';
import { NOTHING_FOUND } from '../rounds/round.js';
import type { Follower } from '../rounds/round.js';
import { MAX_ID_BYTES } from '../rows/json-rows.js';
import type { Id } from '../rows/json-rows.js';
import type { LoadedRun } from '../runs/loaded-run.js';
import { predictRows } from './predict-rows.js';
import type { OwnRows } from './predict-rows.js';
import type { Outcome, Request, ServedPrediction } from './request.js';

/** A request whose ids are in order. `at` is its place in the round. */
interface Member {
  at: number;
  request: Request;
  ids: Id[];
}

/** The requests must be of one kind. It rejects only if the link fails. */
export async function scoreRequests(
  run: LoadedRun,
  requests: Request[],
  follower: Follower,
  logger: Logger,
): Promise<(Outcome | 'alone')[]> {
  const failureOf = (caught: unknown): Outcome => {
    if (hasCode(caught, 'INVALID_DATA', 'INVALID_ARGUMENT')) return { fault: caught.message };
    logger.warn(`Could not score a request: ${messageOf(caught)}`);
    return 'model-failed';
  };
  // A request that gets no outcome below may have spoilt the round, or have been in one that another spoilt.
  const outcomes = requests.map((): Outcome | 'alone' => 'alone');
  const spoilt = (caught: unknown): typeof outcomes => (requests.length === 1 ? [failureOf(caught)] : outcomes);

  let members = requests.flatMap((request, at): Member[] => {
    try {
      return [{ at, request, ids: request.rows ? run.json.idsOf(request.rows) : keyed(run, request.ids) }];
    } catch (caught) {
      outcomes[at] = failureOf(caught);
      return [];
    }
  });
  if (members.length === 0) return outcomes;
  let own: OwnRows;
  try {
    ({ members, ...own } = await ownRowsOf(run, members, requests.length === 1));
  } catch (caught) {
    return spoilt(caught);
  }

  const ids = members.flatMap((member) => member.ids);
  const keys = own.places.map((place) => ids[place].key);
  const answer = keys.length > 0 ? await follower.ask(run, keys) : NOTHING_FOUND;
  if (typeof answer === 'string') {
    for (const { at } of members) outcomes[at] = answer === 'failed' ? 'follower-failed' : answer;
    return outcomes;
  }
  let predictions: ServedPrediction[];
  try {
    predictions = await predictRows(run, {
      ...own,
      ...answer,
      ids: ids.map(({ written }) => written),
      reasonCount: requests[0].reasons ?? 0,
      followerNames: follower.namesIn(run),
    });
  } catch (caught) {
    return spoilt(caught);
  }
  let end = 0;
  for (const { at, request, ids: ownIds } of members) {
    const unknownFields = request.rows && run.json.unknownFieldsOf(request.rows);
    outcomes[at] = {
      runId: run.half.runId,
      predictions: predictions.slice(end, (end += ownIds.length)),
      unknownFields,
    };
  }
  return outcomes;
}

/** An id that cannot be parsed gets the empty key, which no row has. */
function keyed({ json, source, half }: LoadedRun, ids: WrittenId[]): Id[] {
  const { columns } = json.ids;
  if (!source && half.preprocess.schema.columns.length > 0 && ids.length > 0)
    throw dataError('The leader has no --data, so send its features with each id, as {"rows":[{"id":"a",...}]}.');
  return ids.map((written, at) => {
    const isFit =
      typeof written === 'string' ? columns.length === 1 : columns.length > 1 && written.length === columns.length;
    if (!isFit) {
      const form = columns.length === 1 ? 'text' : `a list of texts, as in ${JSON.stringify({ ids: [columns] })}`;
      throw dataError(`The request, id ${at + 1}: an id must be ${form}.`);
    }
    const key = json.ids.keyOf(written) ?? '';
    return { written, key: Buffer.byteLength(key) > MAX_ID_BYTES ? '' : key };
  });
}

/** It leaves out the members whose rows must be read alone. An id that the leader lacks is never sent. */
async function ownRowsOf(
  { json, source }: LoadedRun,
  members: Member[],
  isAlone: boolean,
): Promise<OwnRows & { members: Member[] }> {
  if (!members[0].request.rows) {
    const keys = members.flatMap(({ ids }) => ids.map(({ key }) => key));
    const placesOf = (test: (place: number) => unknown): number[] => [...keys.keys()].filter(test);
    if (source) {
      const { found, features } = await source.lookup(keys);
      return { members, features, places: placesOf((place) => found[place]) };
    }
    // This leader has only the labels, so any id will do.
    const places = placesOf((place) => keys[place]);
    return { members, features: await json.read(places.map(() => ({}))), places };
  }
  const rowsOf = (some: Member[]): unknown[] => some.flatMap(({ request }) => request.rows);
  let features = await (isAlone ? json.read(rowsOf(members)) : json.readAsTrained(rowsOf(members)));
  let fitting = members;
  if (!features) {
    const fits = await Promise.all(members.map((member) => json.fitAsTrained(rowsOf([member]))));
    fitting = members.filter((_, at) => fits[at]);
    features = await json.read(rowsOf(fitting));
  }
  return { members: fitting, features, places: Array.from({ length: features.rowCount }, (_, place) => place) };
}
