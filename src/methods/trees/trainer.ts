import { invalidArgument } from '../../core/errors.js';
import { flagOf } from '../../core/text.js';
import { TreeInputFitter } from '../../data/features/binning/tree-inputs.js';
import { withDefaults } from '../../options/option.js';
import type { Schedule } from '../../run/training/schedule.js';
import type { Party, Trainer } from '../method.js';
import { TreeFollower } from './follower.js';
import { TreeLeader } from './leader.js';
import { TREE_OPTIONS, type TreeOptions, type TreeSchedule } from './options.js';
import { EARLY_STOPPING, type FittedTrees } from './run.js';

const LEARNING_RATE = 0.15;
const FOLLOWER_LIMITS = ['maxCuts', 'histogramNoise', 'maxQueries'] as const;
/** Of the plan and the checkpoints. A reader of version 1 would take them for a network's. */
const FORMAT_VERSION = 2;

export function prepareTrees(party: Party<TreeOptions>, isScorecard: boolean): Trainer<FittedTrees> {
  const { options, source } = party;
  const isLeader = options.role === 'leader';
  // The common check lets a 0 pass for an option that is off, but here it would be meant to lift the follower's limit.
  const misplaced = FOLLOWER_LIMITS.find((name) => isLeader && options[name] !== undefined);
  if (misplaced) throw invalidArgument(`${flagOf(misplaced)} is for the follower alone. Give it there.`);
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
    agree() {
      const fitter = new TreeInputFitter(source.first.schema);
      return {
        add: (table, rows) => fitter.add(table, rows),
        finish: () => ({ formatVersion: FORMAT_VERSION, preprocess: fitter.finish() }),
      };
    },
    load(plan, secret) {
      const schedule = { depth: 1, ...plan.value.schedule } as TreeSchedule;
      const run = { party, plan, schedule, isScorecard };
      return Promise.resolve(isLeader ? new TreeLeader(run) : new TreeFollower(run, secret));
    },
  };
}
