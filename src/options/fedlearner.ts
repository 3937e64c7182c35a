// Fedlearner's flags for which we have no name of our own. The library's types leave them out.
import { FEDLEARNER_NAMES } from './link.js';
import { group, option } from './option.js';
import type { Option } from './option.js';
import { onOff, oneOf, path, positive, repeated, text, whole, yesOrNo } from './values.js';

const OF_ITS_SUMMARIES = "metrics.jsonl has the leader's loss at every step";
const OF_ITS_CLUSTER = "rank 0 holds this party's weights";
const START_FROM_A_MODEL =
  'To start from an earlier run, give its model.onnx as --model, or its directory as --checkpoint-path.';
const JOINED_ROWS_ONLY = 'fedbridge trains only on joined rows. Train on local data first, and give that --model.';

/** Flags of its launch scripts that change nothing here, each with the reason. */
export const IGNORED_FLAGS = {
  summaryPath: OF_ITS_SUMMARIES,
  summarySaveSteps: OF_ITS_SUMMARIES,
  summarySaveSecs: OF_ITS_SUMMARIES,
  serverPort: OF_ITS_CLUSTER,
  psAddrs: OF_ITS_CLUSTER,
};

/** Those that ask for something that fedbridge does not do, each with what to do instead. */
export const REFUSED_FLAGS = {
  master: "Rank 0 is this party's master. Start no other, and give the master's flags to every worker.",
  sparseEstimator: "Leave it out, and put the embedding tables in --model. The partner's own setting may stay.",
  extraParams: 'They are for a Python model script. Build them into --model, or give them as flags.',
  loadCheckpointPath: START_FROM_A_MODEL,
  loadCheckpointFilename: START_FROM_A_MODEL,
  loadCheckpointFilenameWithPath: START_FROM_A_MODEL,
  localWorker: JOINED_ROWS_ONLY,
  localDataSource: JOINED_ROWS_ONLY,
  localDataPath: JOINED_ROWS_ONLY,
  localStartDate: JOINED_ROWS_ONLY,
  localEndDate: JOINED_ROWS_ONLY,
};

function textOptions<Name extends string>(flags: Record<Name, string>, help: string): Record<Name, Option<string>> {
  const entries = Object.keys(flags).map((name) => [name, option(text('text'), help)]);
  return Object.fromEntries(entries) as Record<Name, Option<string>>;
}

const REFUSED = 'refused, with what to do instead';

export const FEDLEARNER_OPTIONS = group(
  FEDLEARNER_NAMES,
  {
    mode: option(oneOf('mode', ['train', 'eval']), '', { default: 'train' }),
    dataPathWildcard: option(text('pattern'), 'the blocks to read; default: all'),
    dataSource: option(text('name'), 'a data join, whose output folder is --data-path'),
    startDate: option(whole('time'), 'leave out earlier blocks'),
    endDate: option(whole('time'), 'leave out later blocks'),
    shuffleInDay: option(yesOrNo, "shuffle each day's blocks"),
    saveCheckpointSecs: option(positive('seconds'), 'between checkpoints'),
    exportPath: option(path('dir'), 'a second place for the trained model'),
    exportModel: option(yesOrNo, 'whether to write to --export-path; default: only in training'),
    verifyExampleIds: option(onOff, 'send or check _verify_example_ids'),
    sendAtEnd: option(repeated('name=parameters'), 'a tensor that the partner expects after the last step'),
    worker: option(onOff, 'take the addresses as they are, whatever the rank'),
    clusterSpec: option(text('json'), 'its number of workers must be --workers'),
    ...textOptions(IGNORED_FLAGS, 'has no effect'),
    ...textOptions(REFUSED_FLAGS, REFUSED),
    master: option(onOff, REFUSED),
    localWorker: option(onOff, REFUSED),
    sparseEstimator: option(yesOrNo, 'refused if true'),
  },
  { isRare: true },
);
