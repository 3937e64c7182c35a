// The rounds of the first release. Each takes one iteration for the ids, and a second if there are activations.
import { awaitedLater } from '../../../core/deferred.js';
import { publicError } from '../../../core/errors.js';
import type { TensorSpec } from '../../../core/tensor.js';
import type { Bridge } from '../../../link/connect.js';
import { receiveBytes, sendBytes } from '../../../protocol/bytes.js';
import { Cut, allOf } from '../../../protocol/cut.js';
import { malformed } from '../../../protocol/messages.js';
import { PlannedReconnect } from '../../../run/context.js';
import type { StopRequest } from '../../../run/stop-request.js';
import { MAX_ID_BYTES } from '../rows/json-rows.js';
import type { HeldRuns } from '../runs/held-runs.js';
import { MAX_IDS_PER_ROUND, countFound } from './round.js';
import type { Answer, Answerer, Follower } from './round.js';

/** The follower answers each id with 0 for unknown, 1 for known, or this. */
const OVER_LIMIT = 2;

export function askInTurn(bridge: Bridge): Follower {
  let previous: Promise<unknown> = Promise.resolve();
  const inTurn = (cut: TensorSpec[], keys: string[]): Promise<Answer> => {
    const round = previous.then(() => askOnce(bridge, cut, keys));
    previous = round;
    return round;
  };
  const ended = bridge.ended.then(() => Promise.reject(bridge.failure ?? publicError('PEER_LOST', 'The link ended.')));
  return {
    maxRounds: 1,
    lookupTimeoutMs: 0,
    leaving: new Promise(() => {}),
    ended: awaitedLater(ended),
    ask: (run, keys) => inTurn(run.half.cut, keys),
    namesIn: () => undefined,
    probe: () => inTurn([], []),
    release() {},
  };
}

async function askOnce(bridge: Bridge, cut: TensorSpec[], keys: string[]): Promise<Answer> {
  await bridge.start();
  await bridge.send('ids', { dtype: 'string', shape: [keys.length], data: keys.map((key) => Buffer.from(key)) });
  const answers = await receiveBytes(bridge, 'answers', keys.length);
  await bridge.commit();
  if (answers.includes(OVER_LIMIT)) return 'over-limit';
  const found = answers.map((answer) => Number(answer === 1));
  if (!found.includes(1)) return { found, activations: {} };
  await bridge.start();
  const activations = await allOf(new Cut(bridge, cut).receive('activations', countFound(found)));
  await bridge.commit();
  return { found, activations };
}

export async function answerInTurn(
  bridge: Bridge,
  runs: HeldRuns,
  answer: Answerer,
  stop: StopRequest,
): Promise<never> {
  for (;;) {
    await bridge.start();
    const { data } = await bridge.receive('ids');
    // A new round shows that the leader has the answer to the last one. An idle leader sends one every second.
    stop.check();
    if (!Array.isArray(data) || data.length > MAX_IDS_PER_ROUND || data.some(({ length }) => length > MAX_ID_BYTES))
      throw malformed('list of ids');
    const keys = data.map((bytes) => Buffer.from(bytes).toString());
    const cut = new Cut(bridge, runs.serving.half.cut);
    const given = await runs.use(runs.serving, (run) => answer(run, keys));
    // These rounds have no word for a failure, and only a lost link makes the leader answer 503.
    if (given === 'failed') throw new PlannedReconnect('Connecting again, so that the leader gives up on the round.');
    await sendBytes(
      bridge,
      'answers',
      given === 'over-limit' ? new Uint8Array(keys.length).fill(OVER_LIMIT) : given.found,
    );
    await bridge.commit();
    if (given === 'over-limit' || !given.found.includes(1)) continue;
    await bridge.start();
    await cut.send('activations', cut.inOrder(given.activations));
    await bridge.commit();
  }
}
