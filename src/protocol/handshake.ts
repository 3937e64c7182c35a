import type { Exchange } from '../link/bridge/exchange.js';
import { publicError } from '../core/errors.js';
import { otherRole } from '../core/role.js';
import type { Role } from '../core/role.js';
import { flagOf, printable } from '../core/text.js';
import { swapJson } from './messages.js';
import type { Fields } from './messages.js';

/** The versions of what jobs say to each other that this release speaks. */
const JOB_VERSIONS = [1];

export interface Introduction {
  role: Role;
  command: 'train' | 'predict' | 'serve';
  /** Whether `--data` is one file or a directory. */
  layout: 'file' | 'blocks';
  /** The most that the party may have. */
  workers: number;
}

/** Both parties fail with this, naming both values. */
export function disagreement(role: Role, subject: string, own: unknown, peer: unknown, advice: string): Error {
  const shown = (value: unknown): string =>
    printable(typeof value === 'string' ? value : (JSON.stringify(value) ?? 'none'), 200);
  const values = { [role]: shown(own), [otherRole(role)]: shown(peer) };
  const both = `the leader has ${values.leader}, and the follower has ${values.follower}`;
  return publicError('MISMATCH', `The parties disagree on ${subject}: ${both}. ${advice}`);
}

/** The first iteration of every job. Resolves to the peer's `details`, unchecked. */
export async function shakeHands(exchange: Exchange, own: Introduction, details: object): Promise<Fields> {
  const { role, command, layout, workers } = own;
  const peer = await swapJson(exchange, 'handshake', { versions: JOB_VERSIONS, command, layout, workers, ...details });
  const { versions } = peer;
  if (!Array.isArray(versions) || !JOB_VERSIONS.some((version) => versions.includes(version))) {
    throw disagreement(role, 'the job version', JOB_VERSIONS, versions, 'Upgrade the older fedbridge.');
  }
  if (peer.command !== command) throw disagreement(role, 'the command', command, peer.command, 'Run the same on both.');
  if (peer.layout !== layout) {
    throw disagreement(role, flagOf('data'), layout, peer.layout, 'Give both a file, or both a directory of blocks.');
  }
  if (peer.workers !== workers)
    throw disagreement(
      role,
      flagOf('workers'),
      workers,
      peer.workers,
      'Workers pair up by rank, so give both the same.',
    );
  return peer;
}
