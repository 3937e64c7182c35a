// What rank 0 passes round the ring before a grouping's first step, so that the others need no run directory.
import type { Ring } from '../../cluster/ring.js';
import { FedbridgeError } from '../../core/errors.js';
import { nest, packBundle, unnest, unpackBundle } from '../../run/store/bundle.js';
import type { Checkpoint } from '../../methods/network/loop.js';
import type { Plan, PlanValue } from '../train/plan.js';
import type { Progress } from '../train/progress.js';

export interface Briefing {
  plan: Plan;
  from: Checkpoint;
  secret?: Uint8Array;
}

interface BriefingValue {
  plan: PlanValue;
  progress: Progress;
  secret?: string;
}

export async function brief(ring: Ring, { plan, from, secret }: Briefing): Promise<void> {
  const value: BriefingValue = {
    plan: plan.value,
    progress: from.value,
    secret: secret && Buffer.from(secret).toString('hex'),
  };
  await ring.broadcast(Buffer.concat(packBundle({ value, tensors: nest({ plan: plan.tensors, from: from.tensors }) })));
}

export async function beBriefed(ring: Ring): Promise<Briefing> {
  const bundle = unpackBundle<BriefingValue>(await ring.broadcast(), "Rank 0's state");
  if (!bundle) throw new FedbridgeError('PEER_LOST', "Rank 0's state arrived damaged.");
  const { value, tensors } = bundle;
  return {
    plan: { value: value.plan, tensors: unnest(tensors, 'plan') },
    from: { value: value.progress, tensors: unnest(tensors, 'from') },
    secret: value.secret === undefined ? undefined : Buffer.from(value.secret, 'hex'),
  };
}
