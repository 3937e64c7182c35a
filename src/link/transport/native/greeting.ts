// CONNECT and its answer between two fedbridge parties: in the first call, and in the headers of each lane.
import type { Metadata } from '@grpc/grpc-js';
import { CODES } from '../../channel/control.js';
import { PROTOCOL_VERSIONS } from '../../channel/identity.js';
import type { Hello, Refusal } from '../../channel/identity.js';
import { otherRole } from '../../../core/role.js';
import { flagOf } from '../../../core/text.js';
import { METHODS } from '../grpc/methods.js';
import type { CallRequest, CallResponse, WireHello } from '../grpc/methods.js';
import { SHORTEST_HEARTBEAT_TIMEOUT_MS } from '../net/settings.js';
import type { LinkSettings } from '../net/settings.js';

export const CALL_HEADER = 'fedbridge-call-bin';
export const ANSWER_HEADER = 'fedbridge-answer-bin';

export function helloOf(settings: LinkSettings, identifier: string): Hello {
  const { role, runKey, expectedRunKey, maxBufferedBytes, maxTensorBytes } = settings;
  const heartbeatTimeoutMs = settings.heartbeatTimeoutsMs.fedbridge;
  const versions = PROTOCOL_VERSIONS;
  return { versions, role, identifier, runKey, expectedRunKey, heartbeatTimeoutMs, maxBufferedBytes, maxTensorBytes };
}

export function toWire(hello: Hello): WireHello {
  return { ...hello, role: hello.role.toUpperCase() };
}

/** Undefined unless the hello is whole and its numbers are usable. */
export function fromWire(wire: WireHello | null | undefined): Hello | undefined {
  const role = wire?.role === 'LEADER' ? 'leader' : wire?.role === 'FOLLOWER' ? 'follower' : undefined;
  if (!wire?.identifier || !role || wire.maxBufferedBytes < 1) return undefined;
  return wire.heartbeatTimeoutMs >= SHORTEST_HEARTBEAT_TIMEOUT_MS ? { ...wire, role } : undefined;
}

export function refusing(refusal: Refusal): CallResponse {
  return { code: refusal === 'WRONG_TOKEN' ? CODES.UNAUTHORIZED : CODES.UNIDENTIFIED, refusal };
}

export function refusalIn({ code, refusal }: CallResponse): Refusal | undefined {
  if (code === CODES.UNAUTHORIZED) return 'WRONG_TOKEN';
  if (typeof refusal === 'string' && refusal !== 'NOT_REFUSED') return refusal as Refusal;
  return code ? 'TRY_AGAIN' : undefined;
}

/**
 * What a permanent refusal means. The same words serve the log of the party that refuses and the error of the other.
 */
export function explain(refusal: Refusal, { role, restartRules }: LinkSettings): string | undefined {
  const explanations: Partial<Record<Refusal, string>> = {
    WRONG_TOKEN: `the tokens differ. Give both parties the same ${flagOf('token')}, ${flagOf('tokenFile')} or FEDBRIDGE_TOKEN`,
    SAME_ROLE: `both parties have ${flagOf('role')} ${role}. Start one with ${flagOf('role')} ${otherRole(role)}`,
    NO_COMMON_VERSION: `the parties have no protocol in common. Check ${flagOf('protocol')} on both, or upgrade the older one`,
    TAKEN: `the party that was dialled has a peer already. Check ${flagOf('peer')}, or wait for its run to end`,
    OTHER_RUN:
      'one party is waiting for the peer of its own run, and the other has another run directory or has lost its own. ' +
      (restartRules?.advice ??
        `Restart it with its original ${flagOf('out')}, or start both again with ${flagOf('fresh')}`),
  };
  return explanations[refusal];
}

function decodeHeader<Value>(metadata: Metadata, key: string, decode: (bytes: Buffer) => Value): Value | undefined {
  const [bytes] = metadata.get(key);
  try {
    return bytes instanceof Buffer ? decode(bytes) : undefined;
  } catch {
    return undefined;
  }
}

export function callIn(metadata: Metadata): CallRequest | undefined {
  return decodeHeader(metadata, CALL_HEADER, METHODS.call.requestDeserialize);
}

export function answerIn(metadata: Metadata): CallResponse | undefined {
  return decodeHeader(metadata, ANSWER_HEADER, METHODS.call.responseDeserialize);
}
