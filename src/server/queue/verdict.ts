// How two servers come to the same state for a job. Each applies these rules to the same facts, so neither has to ask.
import { otherRole } from '../../core/role.js';
import type { Role } from '../../core/role.js';
import { printable } from '../../core/text.js';
import type { Outcome, ProcessEnd } from '../child/job-process.js';
import { hasEnded } from '../records/job-info.js';
import type { JobState } from '../records/job-info.js';
import type { JobRecord } from '../records/job.js';

export interface PeerOutcome {
  outcome: Outcome;
  reason: string;
}

export interface Verdict {
  /** `queued` means that both processes are started again. */
  state: 'done' | 'failed' | 'queued';
  reason?: string;
  publicReason?: string;
  isCrash?: boolean;
}

function ended(role: Role, reason: string): string {
  return `The ${role}'s process ended: ${printable(reason, 1000).replace(/\.$/, '')}.`;
}

/** What becomes of a job once both of its processes have ended. */
export function verdictOn(role: Role, own: ProcessEnd, peer: PeerOutcome): Verdict {
  const outcomes = [own.outcome, peer.outcome];
  const ofPeer = ended(otherRole(role), peer.reason);
  if (outcomes.every((outcome) => outcome === 'finished')) return { state: 'done' };
  // A process that has lost its peer may fail of that, so a failure beside a crash is not yet believed.
  if (outcomes.includes('lost') || !outcomes.includes('failed')) {
    return {
      state: 'queued',
      reason: own.outcome === 'lost' ? own.message : ofPeer,
      isCrash: outcomes.includes('lost'),
    };
  }
  if (own.outcome !== 'failed') return { state: 'failed', reason: ofPeer };
  return {
    state: 'failed',
    reason: own.message,
    publicReason: own.blamesPeer ? undefined : ended(role, own.publicReason),
  };
}

/**
 * Whether a job takes the state in which the peer says that its twin has ended. The two can differ only if both ended it
 * at the same moment. Then `done` holds, since the work was done, and otherwise the follower's word.
 */
export function takesPeerEnd(role: Role, job: JobRecord, peerState: JobState): boolean {
  if (job.isSettled || job.state === peerState || job.state === 'done') return false;
  if (peerState === 'done' && job.hasFinished) return true;
  return !hasEnded(job.state) || role === 'leader';
}
