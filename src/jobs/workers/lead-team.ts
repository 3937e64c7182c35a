import type { Lobby } from '../../cluster/worker-registry.js';
import type { Member } from '../../cluster/notices.js';
import { Ring } from '../../cluster/ring.js';
import { SOLO } from '../../cluster/team.js';
import type { Team } from '../../cluster/team.js';
import type { Bridge } from '../../link/connect.js';
import type { FedbridgeError } from '../../core/errors.js';
import { brief } from './briefing.js';
import type { Briefing } from './briefing.js';
import type { Grouping } from '../../cluster/agree-on-workers.js';

/** Forms the ring, briefs it, and runs the steps with it. Losing any member drops every link, on both sides. */
export async function leadTeam(
  lobby: Lobby,
  { ranks, key }: Grouping,
  { bridge, briefing, signal }: { bridge: Bridge; briefing: Briefing; signal: AbortSignal },
  steps: (team: Team) => Promise<void>,
): Promise<void> {
  lobby.settings.logger.info(
    `Training with ${ranks.length === 1 ? 'rank 0 alone' : `${ranks.length} workers: ranks ${ranks.join(', ')}`}.`,
  );
  if (ranks.length === 1) return steps(SOLO);
  const loss = new AbortController();
  let isOver = false;
  const onGone = (error: FedbridgeError): void => {
    if (isOver) return;
    loss.abort(error);
    void bridge.fail(error);
  };
  const others = ranks.slice(1);
  const own = { rank: 0, address: await lobby.newAddress() };
  const members = [own, ...others.map((rank): Member => lobby.memberOf(rank) ?? { ...own, rank })];
  for (const rank of others) lobby.assign(rank, { key, members }, onGone);
  // The peer's master may fail while this one waits on its ring.
  void bridge.ended.then(() => loss.abort(bridge.failure));
  let ring: Ring | undefined;
  try {
    ring = await Ring.form(lobby.settings, { key, members }, AbortSignal.any([signal, loss.signal]));
    await brief(ring, briefing);
    await steps(ring);
    isOver = true;
    await ring.close();
  } catch (caught) {
    isOver = true;
    lobby.dismissAll();
    await ring?.abandon();
    throw lobby.failure ?? (loss.signal.reason as Error | undefined) ?? caught;
  }
}
