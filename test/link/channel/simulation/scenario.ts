// What one seed decides before the simulation begins.
import { CHUNK_BYTES } from '../../../../src/link/channel/frame.js';

export const ROLES = ['leader', 'follower'];

export function drawScenario(random) {
  const pick = (...choices) => choices[random.below(choices.length)];
  const iterations = 1 + random.below(5);
  const hasChunks = random.below(100) === 0;
  const isTight = random.below(2) === 0;
  const drawSize = () =>
    hasChunks && random.below(4) === 0 ? CHUNK_BYTES + random.below(1.5 * CHUNK_BYTES) : pick(0, 3, 40, 900);
  const drawParty = () => ({
    heartbeatTimeoutMs: pick(4000, 4000, 30_000),
    streamQueueSize: pick(1, 3, 1024),
    maxBufferedBytes: isTight ? pick(1, 700, 2000) : 2 ** 26,
    startsAfterMs: pick(0, 0, random.below(300)),
    closesAfterMs: pick(0, 0, random.below(100), random.below(3000)),
    longestStepMs: pick(0, 10, 100),
    /** The sizes of the tensors of each iteration. A party may close before its peer has finished. */
    sends: Array.from({ length: iterations - pick(0, 0, 0, 1) }, () =>
      Array.from({ length: random.below(4) }, drawSize),
    ),
  });
  const faultsFromMs = pick(0, 0, random.below(600));
  // Short enough that the peer is found again within the heartbeat timeout.
  const healAtMs = faultsFromMs + random.below(2000);
  return {
    leader: drawParty(),
    follower: drawParty(),
    diallers: pick(ROLES, ['leader'], ['follower']),
    /** With room to spare, names are read in any order and some not at all. */
    readsFreely: !isTight,
    network: {
      longestDelayMs: pick(1, 5, 40),
      framesInFlight: pick(1, 2, 16),
      faultChance: pick(0, 0.02, 0.1, 0.3),
      faultsFromMs,
      healAtMs,
    },
    crash: pick(undefined, undefined, undefined, {
      role: pick(...ROLES),
      atMs: random.below(Math.min(healAtMs, 800)),
      downMs: random.below(500),
      isSilent: pick(true, false),
    }),
  };
}
