// Rank 0's part in training with several workers.
import { agreeOnWorkers } from '../../cluster/agree-on-workers.js';
import type { Member } from '../../cluster/notices.js';
import { Ring } from '../../cluster/ring.js';
import { SOLO } from '../../cluster/team.js';
import type { Team } from '../../cluster/team.js';
import type { WorkerRegistry } from '../../cluster/worker-registry.js';
import { FedbridgeError } from '../../core/errors.js';
import type { Bridge } from '../../link/connect.js';
import { nest, packBundle, unnest, unpackBundle } from '../../run/store/bundle.js';
import type { Plan, PlanValue } from '../../run/training/plan.js';
import type { Checkpoint, Progress } from '../../run/training/progress.js';
import type { Training } from './setup.js';

/** What rank 0 passes round the ring before the first step, so that the others need no run directory. */
export interface RunState {
  plan: Plan;
  from: Checkpoint;
  secret?: Uint8Array;
}

async function sendRunState(ring: Ring, { plan, from, secret }: RunState): Promise<void> {
  const value = { plan: plan.value, progress: from.value, secret: secret && Buffer.from(secret).toString('hex') };
  await ring.broadcast(Buffer.concat(packBundle({ value, tensors: nest({ plan: plan.tensors, from: from.tensors }) })));
}

export async function receiveRunState(ring: Ring): Promise<RunState> {
  const bundle = unpackBundle<{ plan: PlanValue; progress: Progress; secret?: string }>(
    await ring.broadcast(),
    "Rank 0's state",
  );
  if (!bundle) throw new FedbridgeError('PEER_LOST', "Rank 0's state arrived damaged.");
  const { value, tensors } = bundle;
  return {
    plan: { value: value.plan, tensors: unnest(tensors, 'plan') },
    from: { value: value.progress, tensors: unnest(tensors, 'from') },
    secret: value.secret === undefined ? undefined : Buffer.from(value.secret, 'hex'),
  };
}

export class TeamLeader {
  private hasLed = false;

  constructor(
    private readonly registry: WorkerRegistry,
    private readonly training: Training,
  ) {}

  /** Forms a ring of the ranks that both parties have, and runs the steps with it. Losing any of them drops every link. */
  async lead(peer: Bridge, state: RunState, steps: (team: Team) => Promise<void>): Promise<void> {
    const { registry } = this;
    const { options, context, logger } = this.training;
    const { ranks, key } = await agreeOnWorkers(peer, registry, options.role, this.hasLed ? 'later' : 'first');
    this.hasLed = true;
    logger.info(
      `Training with ${ranks.length === 1 ? 'rank 0 alone' : `${ranks.length} workers: ranks ${ranks.join(', ')}`}.`,
    );
    if (ranks.length === 1) return steps(SOLO);

    const lost = new AbortController();
    let isOver = false;
    const onGone = (error: FedbridgeError): void => {
      if (isOver) return;
      lost.abort(error);
      void peer.fail(error);
    };
    const others = ranks.slice(1);
    const own = { rank: 0, address: await registry.newAddress() };
    const members = [own, ...others.map((rank): Member => registry.memberOf(rank) ?? { ...own, rank })];
    for (const rank of others) registry.assign(rank, { key, members }, onGone);
    // The peer's rank 0 may fail while this one waits on its ring.
    void peer.ended.then(() => lost.abort(peer.failure));
    let ring: Ring | undefined;
    try {
      ring = await Ring.form(registry.settings, { key, members }, AbortSignal.any([context.stop.signal, lost.signal]));
      await sendRunState(ring, state);
      await steps(ring);
      isOver = true;
      await ring.close();
    } catch (caught) {
      isOver = true;
      registry.dismissAll();
      await ring?.abandon();
      throw registry.failure ?? (lost.signal.reason as Error | undefined) ?? caught;
    }
  }
}
