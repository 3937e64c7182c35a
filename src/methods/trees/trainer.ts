import { readFile } from 'node:fs/promises';
import { invalidArgument } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { flagOf, formatCount } from '../../core/text.js';
import { TreeInputFitter } from '../../data/features/binning/tree-inputs.js';
import type { Encoding, Preprocess } from '../../data/features/encoding.js';
import { NewCategories } from '../../data/features/new-categories.js';
import { withDefaults } from '../../options/option.js';
import { disagreement } from '../../protocol/handshake.js';
import type { Schedule } from '../../run/training/schedule.js';
import type { Party, Trainer } from '../method.js';
import { TreeFollower } from './follower.js';
import { TreeLeader } from './leader.js';
import { readStoredHalf } from './model/export.js';
import { TREE_OPTIONS, type TreeOptions, type TreeSchedule } from './options.js';
import { EARLY_STOPPING, type FittedTrees } from './run.js';

const LEARNING_RATE = 0.15;
/** Their layouts and names then fit in one message. */
const MAX_FOLLOWER_FEATURES = 10_000;
const FOLLOWER_LIMITS = ['maxCuts', 'histogramNoise', 'maxQueries'] as const;
/** Of the plan and the checkpoints. A reader of version 1 would take them for a network's. */
const FORMAT_VERSION = 2;

export function prepareTrees(party: Party<TreeOptions>, isScorecard: boolean): Trainer<FittedTrees> {
  const { options, source, previous, logger } = party;
  const isLeader = options.role === 'leader';
  // The common check lets a 0 pass for an option that is off, but here it would be meant to lift the follower's limit.
  const misplaced = FOLLOWER_LIMITS.find((name) => isLeader && options[name] !== undefined);
  if (misplaced) throw invalidArgument(`${flagOf(misplaced)} is for the follower alone. Give it there.`);
  const featureCount = source.first.schema.columns.reduce((sum, { width }) => sum + width, 0);
  if (!isLeader && featureCount > MAX_FOLLOWER_FEATURES) {
    throw invalidArgument(
      `The follower has ${formatCount(featureCount)} values a row, and trees take ${formatCount(MAX_FOLLOWER_FEATURES)} at most. ` +
        `Leave out columns with ${flagOf('exclude')}.`,
    );
  }
  const completeSchedule = (schedule: Schedule): Schedule => ({ ...schedule, lr: schedule.lr ?? LEARNING_RATE });
  return {
    earlyStopping: EARLY_STOPPING,
    initialState: { formatVersion: FORMAT_VERSION },
    scalesLabels: true,
    needsSecret: !isLeader && withDefaults(TREE_OPTIONS, options).histogramNoise > 0,
    hidesTimes: false,
    fingerprint: {},
    checkTarget: () => Promise.resolve(),
    completeSchedule,
    agree({ lr, bins }) {
      if (options.lr !== undefined && options.lr !== lr) {
        const advice = 'For trees the leader sets it, so leave it out on the follower.';
        throw disagreement(options.role, flagOf('lr'), options.lr, lr, advice);
      }
      const fitter = previous
        ? extending(previous.preprocess, (bins as number) - 1, logger)
        : new TreeInputFitter(source.first.schema);
      return {
        add: (table, rows) => fitter.add(table, rows),
        finish: () => ({ formatVersion: FORMAT_VERSION, preprocess: fitter.finish() }),
      };
    },
    async load(plan, secret) {
      const earlier = previous && readStoredHalf(await readFile(previous.modelPath), previous.modelPath);
      const schedule = { depth: 1, ...plan.value.schedule } as TreeSchedule;
      const run = { party, plan, schedule, isScorecard, earlier };
      return isLeader ? new TreeLeader(run) : new TreeFollower(run, secret);
    },
  };
}

/** A column's new categories become a feature of their own, after all the old ones, so that the old cuts still hold. */
function extending(old: Preprocess, room: number, logger: Logger): Pick<TreeInputFitter, 'add' | 'finish'> {
  const found = new NewCategories(old);
  const added = (encoding: Encoding): Encoding[] => {
    const vocabulary = found.take(encoding, room, logger);
    return vocabulary.length > 0 ? [{ ...encoding, method: 'position', vocabulary }] : [];
  };
  return {
    add: (table, rows) => found.add(table, rows),
    finish() {
      const inputs = old.inputs.map((input) => {
        const encodings = [...input.encodings, ...input.encodings.flatMap(added)];
        return { ...input, rowShape: [encodings.length], encodings };
      });
      return { ...old, inputs };
    },
  };
}
