// The first iteration of every job. A released peer drops the keys that it does not know, so there are two safe ways to
// add something. What a peer may do without is a feature: it is used only if both list it. What a peer must not do
// without is a term: it is spelt out in the command, as in `train --method trees`, and so any release refuses it by name.
import * as z from 'zod';
import { publicError } from '../core/errors.js';
import { otherRole } from '../core/role.js';
import type { Role } from '../core/role.js';
import { flagOf, printable } from '../core/text.js';
import type { Exchange } from '../link/bridge/exchange.js';
import { checked, count, defineMessage, swapJson } from './messages.js';
import type { Message } from './messages.js';

/** The versions of what jobs say to each other that this release speaks, oldest first. */
const JOB_VERSIONS = [1];

/** All that a later version may not change. */
const OPENING = defineMessage('handshake', { versions: z.array(count) });
const INTRODUCTION = defineMessage('handshake', {
  command: z.string(),
  layout: z.string(),
  workers: count,
  features: z.array(z.string()).default([]),
});

/** What the handshake of `train` adds. The schedule is checked against the method's options. */
export const TRAINING_DETAILS = defineMessage(
  'handshake',
  {
    schedule: z.record(z.string(), z.unknown()),
    /** The follower's outputs, for a method that knows them beforehand. */
    cut: z.unknown().optional(),
    /** The leader's name for the run, should a new one begin. */
    newRunId: z
      .string()
      .regex(/^\w{1,64}$/)
      .optional(),
    /** The run that this party's directory holds, and the steps that it could resume from. */
    runId: z.string().optional(),
    checkpoints: z.array(count),
    /** The finished run that this party starts from. */
    initFrom: z.string().optional(),
  },
  { schedule: 'schedule', newRunId: 'run id', checkpoints: 'list of checkpoints' },
);

/** What the handshake of `predict` and `serve` adds: the run that this party's half is of. */
export const SCORING_DETAILS = defineMessage('handshake', {
  pairing: z.string(),
  /** The follower's columns, in the order of their aliases, if it shares their names. */
  names: z.array(z.string()).optional(),
});

/** What the handshake of `match` adds: whether the leader wants a count in full. */
export const MATCH_DETAILS = defineMessage('handshake', { exact: z.boolean() });

export interface Introduction {
  role: Role;
  command: string;
  terms?: readonly string[];
  features?: readonly string[];
  /** Whether the data is one table or a directory of blocks. */
  layout: 'file' | 'blocks';
  /** The most that the party may have. */
  workers: number;
}

export interface Agreement<Details> {
  /** The latest version that both parties speak. */
  version: number;
  /** The features that both parties have. */
  features: string[];
  peer: Details;
}

/** Both parties fail with this, naming both values. */
export function disagreement(role: Role, subject: string, own: unknown, peer: unknown, advice: string): Error {
  const shown = (value: unknown): string =>
    printable(typeof value === 'string' ? value : (JSON.stringify(value) ?? 'none'), 200);
  const values = { [role]: shown(own), [otherRole(role)]: shown(peer) };
  const both = `the leader has ${values.leader}, and the follower has ${values.follower}`;
  return publicError('MISMATCH', `The parties disagree on ${subject}: ${both}. ${advice}`);
}

export async function shakeHands<Details>(
  exchange: Exchange,
  { role, terms = [], features, layout, workers, ...introduction }: Introduction,
  message: Message<Details>,
  details: Details,
): Promise<Agreement<Details>> {
  const command = [introduction.command, ...terms].join(' ');
  const own = { versions: JOB_VERSIONS, command, layout, workers, features, ...details };
  const json = await swapJson(exchange, message.name, own);

  const { versions } = checked(OPENING, json);
  const version = JOB_VERSIONS.findLast((known) => versions.includes(known));
  if (!version) throw disagreement(role, 'the job version', JOB_VERSIONS, versions, 'Upgrade the older fedbridge.');
  const peer = checked(INTRODUCTION, json);
  const compare = (key: 'command' | 'layout' | 'workers', subject: string, advice: string): void => {
    if (peer[key] !== own[key]) throw disagreement(role, subject, own[key], peer[key], advice);
  };
  compare('command', 'the command', 'Run the same on both.');
  compare(
    'layout',
    flagOf('data'),
    `Give both a file, or both a directory of blocks. With ${flagOf('oneTable')}, a directory counts as a file.`,
  );
  compare('workers', flagOf('workers'), 'Workers pair up by rank, so give both the same.');
  const common = (features ?? []).filter((feature) => peer.features.includes(feature));
  return { version, features: common, peer: checked(message, json) };
}
