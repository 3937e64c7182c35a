import * as z from 'zod';
import { pause } from '../../../core/clock.js';
import { hasCode } from '../../../core/errors.js';
import { deriveSeed } from '../../../core/random.js';
import type { Role } from '../../../core/role.js';
import type { Bridge } from '../../../link/connect.js';
import { disagreement, shakeHands } from '../../../protocol/handshake.js';
import { defineMessage } from '../../../protocol/messages.js';
import type { JobContext } from '../../../run/context.js';
import { idTermsOf } from '../../common/align.js';
import type { HeldRuns } from '../runs/held-runs.js';

const STREAMED_ROUNDS = 'streamed-rounds';
const RETRY_AFTER_MS = 500;
/** Under the 30 s that Kubernetes allows between SIGTERM and SIGKILL. */
const DRAIN_LIMIT_MS = 20_000;
const SAME_RUN_ADVICE = 'Give both parties halves of the same run in --from';

/** The first release knows only `pairing`. `pairings` has all the runs that a party holds. */
const DETAILS = defineMessage('handshake', { pairing: z.string(), pairings: z.array(z.string()).optional() });

const runKeyOf = (pairing: string): string => deriveSeed('serve', pairing).toString('hex');

export interface LinkedParty {
  work(bridge: Bridge, isStreamed: boolean): Promise<never>;
  /** Called at a stop. The link stays up until it resolves. */
  drain(): Promise<unknown>;
}

export function runsDisagree(role: Role, own: readonly string[], peer: readonly string[]): Error {
  const advice = `Halves of different runs do not fit together. ${SAME_RUN_ADVICE}.`;
  return disagreement(role, 'the run in --from', own.join(' and '), peer.join(' and '), advice);
}

/** Connects again whenever the peer is lost. Only a process that holds one of this party's runs can take its place. */
export async function stayLinked(
  runs: HeldRuns,
  { role }: { role: Role },
  context: JobContext,
  party: LinkedParty,
): Promise<never> {
  const { observe, stop } = context;
  const drained = new AbortController();
  const drain = (): void =>
    void Promise.race([party.drain(), pause(DRAIN_LIMIT_MS, drained.signal)]).finally(() => drained.abort(stop.reason));
  stop.check();
  stop.signal.addEventListener('abort', drain);
  const restartRules = {
    isRestart: (runKey: string, isPeerConnected: boolean): boolean =>
      runKey !== '' && (!isPeerConnected || runs.pairings.some((pairing) => runKeyOf(pairing) === runKey)),
    advice: SAME_RUN_ADVICE,
  };
  let hasWorked = false;
  let delayMs = 0;
  return context
    .withPeer(
      async (bridge) => {
        const isStreamed = await agreeOnRuns(bridge, role, runs);
        hasWorked = true;
        observe({ kind: 'phase', phase: 'serving' });
        return party.work(bridge, isStreamed);
      },
      {
        async link() {
          await pause(delayMs, stop.signal);
          const runKey = runKeyOf(runs.serving.half.pairing);
          return { protocol: 'fedbridge', runKey, restartRules, signal: drained.signal };
        },
        reconnectsAfter(error) {
          delayMs = hasCode(error, 'REFUSED', 'MISMATCH') ? RETRY_AFTER_MS : 0;
          // Once the pair has worked, a peer that fails or has the wrong run is only away: its operator can mend it alone.
          const mendable = hasWorked ? (['PEER_FAILED', 'REFUSED', 'MISMATCH'] as const) : [];
          return hasCode(error, 'PEER_LOST', 'RECEIVE_TIMEOUT', ...mendable);
        },
      },
    )
    .finally(() => {
      stop.signal.removeEventListener('abort', drain);
      drained.abort();
    });
}

/** Refuses a peer with which this party has no run in common. Resolves to whether rounds are streamed. */
async function agreeOnRuns(bridge: Bridge, role: Role, runs: HeldRuns): Promise<boolean> {
  // A peer of the first release holds one run, and its key shows which.
  const { pairings } = runs;
  const pairing = pairings.find((held) => runKeyOf(held) === bridge.peerRunKey) ?? runs.serving.half.pairing;
  const run = runs.find(pairing) ?? runs.serving;
  const terms = idTermsOf(run.json.ids);
  const own = { role, command: 'serve', terms, features: [STREAMED_ROUNDS], layout: 'file', workers: 1 } as const;
  const { peer, features } = await shakeHands(bridge, own, DETAILS, { pairing, pairings });
  const isStreamed = features.includes(STREAMED_ROUNDS);
  const peerPairings = peer.pairings ?? [peer.pairing];
  const common = peerPairings.map((held) => runs.find(held)).find((held) => held !== undefined);
  if (!common) throw runsDisagree(role, pairings, peerPairings);
  if (!isStreamed) runs.switchTo(common);
  return isStreamed;
}
