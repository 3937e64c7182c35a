import { invalidArgument, publicError } from '../../core/errors.js';
import type { Role } from '../../core/role.js';
import type { Target } from '../../data/features/target.js';
import { defaultRate } from '../../onnx/training/optimizer.js';
import { disagreement } from '../../protocol/handshake.js';
import { isFields, malformed } from '../../protocol/messages.js';
import { faultIn } from '../option-rules.js';
import { flagOf } from '../options.js';
import type { ScheduleOptions, TrainOptions } from '../options.js';

type Optional = 'epochs' | 'checkpointEvery';

/** What both parties follow. The optimizer and its rate are the follower's too, unless it has its own. */
export interface Schedule
  extends
    Required<Omit<ScheduleOptions, Optional>>,
    Pick<ScheduleOptions, Optional>,
    Required<Pick<TrainOptions, 'optimizer' | 'lr'>> {}

const DEFAULTS: Omit<Schedule, 'lr'> = {
  align: 'psi',
  batchSize: 64,
  seed: 0,
  shuffle: true,
  validFraction: 0.2,
  loss: 'auto',
  codec: 'none',
  pipelineDepth: 1,
  optimizer: 'adam',
};

const SET_BY_LEADER = [
  ...['align', 'epochs', 'batchSize', 'seed', 'shuffle', 'validFraction', 'loss'],
  ...['checkpointEvery', 'codec', 'pipelineDepth'],
] as (keyof ScheduleOptions)[];

function pick(source: object, names: readonly string[]): Partial<Schedule> {
  return Object.fromEntries(
    Object.entries(source).filter(([name, value]) => names.includes(name) && value !== undefined),
  );
}

/** The part of the schedule that these options give. */
export function givenSchedule(options: TrainOptions): ScheduleOptions {
  return pick({ ...options, loss: options.loss === 'auto' ? undefined : options.loss }, SET_BY_LEADER);
}

export function withDefaults(given: object): Schedule {
  const schedule = { ...DEFAULTS, ...pick(given, [...SET_BY_LEADER, 'optimizer', 'lr']) };
  return { ...schedule, lr: schedule.lr ?? defaultRate(schedule.optimizer) };
}

export function leaderSchedule(options: TrainOptions, layout: 'file' | 'blocks', loss: Target['loss']): Schedule {
  if (layout === 'blocks' && options.align === 'psi') {
    throw invalidArgument('A directory of blocks must be joined already, so --align psi needs --data to be one file.');
  }
  if (options.validColumn !== undefined && options.validFraction !== undefined) {
    throw invalidArgument('Give --valid-column or --valid-fraction, not both.');
  }
  if (options.validFraction === 0 && options.epochs === undefined) {
    throw invalidArgument('With --valid-fraction 0 nothing tells training when to stop. Give --epochs.');
  }
  return { ...withDefaults(options), loss, ...(layout === 'blocks' && { align: 'ordered' }) };
}

/** Both parties make the same comparison, so both end with the same message. */
export function agreeOnSchedule(role: Role, own: Partial<Schedule>, peerJson: unknown): Schedule {
  if (!isFields(peerJson)) throw malformed('schedule');
  const fault = faultIn(peerJson);
  if (fault) throw publicError('PROTOCOL_VIOLATION', `The peer's schedule cannot be used: ${fault}.`);
  const peer = peerJson as Partial<Schedule>;
  const [leader, follower] = role === 'leader' ? [own, peer] : [peer, own];
  const name = SET_BY_LEADER.find((key) => follower[key] !== undefined && follower[key] !== leader[key]);
  if (!name) return withDefaults(leader);
  const shown = (value: unknown): unknown => (name === 'shuffle' ? (value ? 'shuffling' : 'no shuffling') : value);
  throw disagreement(
    role,
    flagOf(name),
    shown(own[name]),
    shown(peer[name]),
    'The leader sets it, so leave it out on the follower.',
  );
}
