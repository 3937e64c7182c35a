// Rounds in flight, each in one round trip, and the rollout that goes with them.
//
// Each round names its run, so rounds of the old run and the new may be in flight together. The follower announces its
// runs after each reload, and the leader alone chooses among them. The follower lets go of a run only when the leader,
// having heard its latest announcement, leaves the run out of those that it is using. So no reload can take away a run
// that a round is about to name, whatever the order and timing.
import * as z from 'zod';
import { deferred } from '../../../core/deferred.js';
import type { Deferred } from '../../../core/deferred.js';
import { hasCode } from '../../../core/errors.js';
import type { Tensor, TensorSpec } from '../../../core/tensor.js';
import type { Exchange } from '../../../link/bridge/exchange.js';
import type { Bridge } from '../../../link/connect.js';
import { Cut, allOf } from '../../../protocol/cut.js';
import { count, malformed } from '../../../protocol/messages.js';
import type { StopRequest } from '../../../run/stop-request.js';
import type { HeldRuns } from '../runs/held-runs.js';
import { MessageStream } from '../../../protocol/message-stream.js';
import { MAX_IDS_PER_ROUND, countFound } from './round.js';
import type { Answer, Answerer, Follower } from './round.js';
import { runsDisagree } from './stay-linked.js';

/** Enough that rounds which wait for a slow lookup leave room for the others. */
const MAX_ROUNDS = 1024;

const FROM_LEADER = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('ask'), round: count, run: z.string(), ids: z.array(z.string()).max(MAX_IDS_PER_ROUND) }),
  // The first of `runs` serves. `heard` is the number of the last announcement that the leader has had.
  z.object({ kind: z.literal('using'), runs: z.array(z.string()).min(1), heard: count }),
  z.object({ kind: z.literal('release') }),
]);

const FROM_FOLLOWER = z.discriminatedUnion('kind', [
  // The tensors of an `ok` are `found` and, if it has a 1, the cut.
  z.object({ kind: z.literal('answer'), round: count, outcome: z.enum(['ok', 'over-limit', 'failed']) }),
  z.object({
    kind: z.literal('holding'),
    number: count,
    runs: z.array(z.string()),
    latest: z.string(),
    /** The names of the follower's columns, for each of `runs` in which it shares them. */
    names: z.array(z.array(z.string()).nullable()),
    lookupTimeoutMs: z.number().min(0).max(60_000),
  }),
  z.object({ kind: z.literal('leaving') }),
]);

type FromLeader = z.infer<typeof FROM_LEADER>;
type FromFollower = z.infer<typeof FROM_FOLLOWER>;
type Holding = Extract<FromFollower, { kind: 'holding' }>;

/** Resolves once the run to serve has been chosen. */
export async function askOnStream(bridge: Bridge, runs: HeldRuns): Promise<Follower> {
  const unanswered = new Map<number, Deferred<Answer> & { idCount: number; cut: TensorSpec[] }>();
  const [chosen, leaving] = [deferred(), deferred()];
  let holding: Holding | undefined;
  let roundCount = 0;

  const stream = new MessageStream<FromFollower, FromLeader>(
    bridge,
    { name: 'round', schema: FROM_FOLLOWER },
    async (message, tensors) => {
      if (message.kind === 'leaving') return leaving.resolve();
      if (message.kind === 'holding') {
        holding = message;
        chooseRun();
        return chosen.resolve();
      }
      const round = unanswered.get(message.round);
      if (!round) throw malformed('round');
      round.resolve(message.outcome === 'ok' ? await answerIn(tensors, round.idCount, round.cut) : message.outcome);
      unanswered.delete(message.round);
    },
  );

  function chooseRun(): void {
    if (!holding) return;
    const { latest, serving } = runs;
    const held = holding.runs;
    const choices = holding.latest === latest.half.pairing ? [latest] : [serving, latest];
    const run = choices.find(({ half }) => held.includes(half.pairing));
    if (!run) return stream.fail(runsDisagree('leader', runs.pairings, held));
    runs.switchTo(run);
    runs.keepOnly();
    stream.send({ kind: 'using', runs: runs.pairingsInUse, heard: holding.number });
  }

  let failure: Error | undefined;
  const ask: Follower['ask'] = ({ half }, ids) => {
    if (failure) return Promise.reject(failure);
    const round = { ...deferred<Answer>(), idCount: ids.length, cut: half.cut };
    unanswered.set(roundCount, round);
    stream.send({ kind: 'ask', round: roundCount++, run: half.pairing, ids });
    return round.promise;
  };

  runs.onReloaded = chooseRun;
  stream.ended.catch((error: Error) => {
    failure = error;
    runs.onReloaded = undefined;
    for (const { reject } of unanswered.values()) reject(error);
  });
  await Promise.race([chosen.promise, stream.ended]);
  return {
    maxRounds: MAX_ROUNDS,
    lookupTimeoutMs: holding?.lookupTimeoutMs ?? 0,
    leaving: leaving.promise,
    ended: stream.ended,
    ask,
    namesIn: ({ half }) => holding?.names[holding.runs.indexOf(half.pairing)] ?? undefined,
    probe() {
      // The last rounds of an old run may have ended since the leader last said what it uses.
      chooseRun();
      return ask(runs.serving, []);
    },
    release: () => stream.send({ kind: 'release' }),
  };
}

async function answerIn([first, ...cut]: Tensor[], idCount: number, specs: TensorSpec[]): Promise<Answer> {
  const found = first?.data;
  if (!(found instanceof Uint8Array) || found.length !== idCount || found.some((isFound) => isFound > 1))
    throw malformed('round');
  if (!found.includes(1)) return { found, activations: {} };
  if (cut.length !== specs.length) throw malformed('round');
  const received = {
    receive: (name) => Promise.resolve(cut[specs.findIndex((spec) => spec.name === name)]),
  } as Exchange;
  try {
    return { found, activations: await allOf(new Cut(received, specs).receive('activations', countFound(found))) };
  } catch (caught) {
    // One extreme row can overflow the follower's half, which is no reason to end the link.
    if (hasCode(caught, 'DIVERGED')) return 'failed';
    throw caught;
  }
}

/** After a stop it goes on until the leader has had the answers to all its rounds. */
export async function answerOnStream(
  bridge: Bridge,
  runs: HeldRuns,
  answer: Answerer,
  stop: StopRequest,
): Promise<never> {
  let announcementCount = 0;
  let unansweredCount = 0;

  const stream = new MessageStream<FromLeader, FromFollower>(
    bridge,
    { name: 'round', schema: FROM_LEADER },
    async (message): Promise<void> => {
      if (message.kind === 'release') return stop.check();
      const run = runs.find(message.kind === 'ask' ? message.run : message.runs[0]);
      if (!run) throw malformed('round');
      if (message.kind === 'using') {
        runs.switchTo(run);
        if (message.heard === announcementCount) runs.keepOnly(message.runs);
        return;
      }
      // The leader's probe comes on top of its rounds.
      if (++unansweredCount > MAX_ROUNDS + 1) throw malformed('round');
      const { round, ids } = message;
      const given = await runs.use(run, () => answer(run, ids));
      unansweredCount--;
      if (typeof given === 'string') return stream.send({ kind: 'answer', round, outcome: given });
      const { found, activations } = given;
      const cut = found.includes(1) ? run.half.cut.map(({ name }) => activations[name]) : [];
      stream.send({ kind: 'answer', round, outcome: 'ok' }, [
        { dtype: 'uint8', shape: [found.length], data: found },
        ...cut,
      ]);
    },
  );

  function announce(): void {
    const { half, source } = runs.latest;
    const names = runs.pairings.map((pairing) => runs.find(pairing)?.sharedNames ?? null);
    const details = { runs: runs.pairings, names, latest: half.pairing, lookupTimeoutMs: source?.timeoutMs ?? 0 };
    stream.send({ kind: 'holding', number: ++announcementCount, ...details });
  }

  const leave = (): void => stream.send({ kind: 'leaving' });
  stop.check();
  stop.signal.addEventListener('abort', leave);
  runs.onReloaded = announce;
  announce();
  return stream.ended.finally(() => {
    runs.onReloaded = undefined;
    stop.signal.removeEventListener('abort', leave);
  });
}
