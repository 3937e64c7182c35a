// The options of `train` that every method has. A method declares the rest in its own folder.
import { join } from 'node:path';
import { COLUMN_OPTIONS, MATCHING_OPTIONS, READING_OPTIONS } from './data.js';
import { group, option } from './option.js';
import { fraction, onOff, oneOf, path, positive, text, whole } from './values.js';

const SCHEDULED = { setBy: 'leader', isRare: true } as const;
const OF_LABELS = { role: 'leader', resume: 'fixed', isRare: true } as const;

export const THREAD_OPTIONS = group('Speed', {
  threads: option(whole('n', 1, 1024), 'default: 1 for a network, every core for trees', { isReported: true }),
});

export const TRAINING_OPTIONS = {
  ...group('Data', {
    data: option(path('path'), 'a file, a directory, or - for a pipe; default: the example', {
      resume: 'content',
      alias: 'dataPath',
    }),
    ...READING_OPTIONS,
    ...COLUMN_OPTIONS,
    align: option(oneOf('how', ['psi', 'ordered']), 'match rows by id, or verify files that are joined', {
      ...SCHEDULED,
      default: 'psi',
    }),
    positiveLabel: option(
      text('label'),
      'the positive one of two classes; default: the one that sorts last',
      OF_LABELS,
    ),
  }),
  ...group('Training', {
    method: option(oneOf('name', ['network', 'trees', 'scorecard']), 'both parties give it', {
      setBy: 'both',
      default: 'network',
    }),
    out: option(path('dir'), 'the run directory; default: fedbridge-out/ROLE', { alias: 'checkpointPath' }),
    fresh: option(onOff, 'start over instead of resuming', { negation: 'resume, whatever the config file says' }),
    initFrom: option(path('dir'), "start from this party's half of a finished run", { resume: 'content' }),
    lr: option(positive('rate'), 'the learning rate; default: 0.003 with adam, 0.15 for trees', {
      setBy: 'leader by default',
      alias: 'learningRate',
    }),
    baseline: option(onOff, "also train on the leader's columns alone, to compare", { role: 'leader' }),
    loss: option(oneOf('name', ['auto', 'bce', 'ce', 'mse']), 'auto goes by the labels', {
      ...SCHEDULED,
      default: 'auto',
    }),
    seed: option(whole('n'), 'of the split and the shuffling', { ...SCHEDULED, default: 0 }),
    validFraction: option(fraction('share'), 'held out for validation; 0 for none', { ...SCHEDULED, default: 0.2 }),
    validColumn: option(text('name'), 'a true/false column that marks the validation rows', OF_LABELS),
    weightColumn: option(text('name'), 'how much each row counts', { ...OF_LABELS, isReported: true }),
    testColumn: option(text('name'), 'a true/false column that marks rows for one final test', {
      role: 'leader',
      resume: 'fixed',
      isReported: true,
    }),
    positiveWeight: option(positive('factor'), "multiplies the positive class's loss", {
      ...OF_LABELS,
      isReported: true,
    }),
    checkpointEvery: option(whole('steps', 1), 'default: as often as costs under 5%', {
      ...SCHEDULED,
      resume: 'free',
      alias: 'saveCheckpointSteps',
    }),
    resetLimit: option(whole('n'), 'how often to go back to a checkpoint', { default: 100, isRare: true }),
  }),
  ...THREAD_OPTIONS,
  ...group('Privacy', {
    secretFile: option(path('file'), "the source of this party's noise; default: made in the run directory", {
      resume: 'content',
      isRare: true,
    }),
    ...MATCHING_OPTIONS,
  }),
};

export function runDirectoryOf({ out, role }: { out?: string; role?: string }): string {
  return out ?? join('fedbridge-out', String(role));
}
