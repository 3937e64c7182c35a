// Who may be the peer, in our own protocol.
import type { Role } from '../../core/role.js';

export const PROTOCOL_VERSIONS: readonly number[] = [1];

/** How a party introduces itself, in a CONNECT or in the answer to one. */
export interface Hello {
  versions: readonly number[];
  role: Role;
  /** Drawn anew for each channel. */
  identifier: string;
  /** The same in every process that resumes one party's run; empty if it cannot resume. */
  runKey: string;
  /** The `runKey` that the other party must have; empty for any. */
  expectedRunKey: string;
  heartbeatTimeoutMs: number;
  maxBufferedBytes: number;
  maxTensorBytes: number;
}

export type Refusal =
  | 'WRONG_TOKEN'
  | 'SAME_ROLE'
  | 'NO_COMMON_VERSION'
  /** It has another peer. */
  | 'TAKEN'
  /** One of the two is waiting for the peer of another run. */
  | 'OTHER_RUN'
  /** The caller addressed a channel that this one is not. */
  | 'OTHER_INSTANCE'
  /** It is between two channels. */
  | 'TRY_AGAIN';

export type Admission = 'ADMIT' | 'RESTARTED' | Refusal;

/**
 * Decides whether a party that holds the token may be our peer. `settled` is the peer, if it can no longer be replaced.
 */
export function admit(own: Hello, settled: Hello | undefined, caller: Hello): Admission {
  if (!caller.versions.some((version) => own.versions.includes(version))) return 'NO_COMMON_VERSION';
  if (caller.role === own.role) return 'SAME_ROLE';
  if (settled) {
    if (caller.identifier === settled.identifier) return 'ADMIT';
    return caller.runKey !== '' && caller.runKey === settled.runKey ? 'RESTARTED' : 'TAKEN';
  }
  const suits = (one: Hello, other: Hello): boolean => one.expectedRunKey === '' || one.expectedRunKey === other.runKey;
  return suits(own, caller) && suits(caller, own) ? 'ADMIT' : 'OTHER_RUN';
}
