// The schedule is the options that the leader sets for both parties. It crosses in the handshake.
import { publicError } from '../../core/errors.js';
import type { Role } from '../../core/role.js';
import { faultIn, flagFor, pick, withDefaults } from '../../options/option.js';
import type { Completed, Option, OptionTable, Values } from '../../options/option.js';
import type { TRAINING_OPTIONS } from '../../options/training.js';
import { disagreement } from '../../protocol/handshake.js';

type Shared = Completed<typeof TRAINING_OPTIONS>;

/** What every method's schedule has. Its own options stand beside these. */
export type Schedule = Pick<Shared, 'align' | 'seed' | 'validFraction' | 'loss' | 'checkpointEvery' | 'lr'> & Values;

const isScheduled = ({ setBy }: Option): boolean => setBy === 'leader' || setBy === 'leader by default';

export function scheduleFrom(table: OptionTable, given: object): Schedule {
  return pick(table, withDefaults(table, given), isScheduled) as Schedule;
}

/** What a follower has given of the schedule, which the leader's must then agree with. */
export function followerWishes(table: OptionTable, options: { loss?: string }): Values {
  const loss = options.loss === 'auto' ? undefined : options.loss;
  return pick(table, { ...options, loss }, ({ setBy }) => setBy === 'leader');
}

/** The name of the option that says how long a run is, such as `epochs`. */
export function lengthOptionOf(table: OptionTable): string {
  return Object.keys(table).find((name) => table[name].resume === 'grows') as string;
}

/** How many epochs a schedule asks for. Undefined if the run goes on until validation stops improving. */
export function epochsOf(table: OptionTable, schedule: Values): number | undefined {
  return schedule[lengthOptionOf(table)] as number | undefined;
}

/** Resolves to the leader's. Both parties make the same comparison, so both end with the same message. */
export function agreeOnSchedule(table: OptionTable, role: Role, own: Values, peer: Values): Values {
  const fault = faultIn(table, peer);
  if (fault) throw publicError('PROTOCOL_VIOLATION', `The peer's schedule cannot be used: ${fault}.`);
  const [leader, follower] = role === 'leader' ? [own, peer] : [peer, own];
  const name = Object.keys(followerWishes(table, follower)).find((key) => follower[key] !== leader[key]);
  if (!name) return leader;
  const shown = (value: unknown): unknown => (typeof value === 'boolean' ? `${value ? '' : 'no '}${name}` : value);
  const advice = 'The leader sets it, so leave it out on the follower.';
  throw disagreement(role, flagFor(name, table[name]), shown(own[name]), shown(peer[name]), advice);
}
