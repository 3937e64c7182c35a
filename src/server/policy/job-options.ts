// Where a job's options come from. The data set's flags are the base. The leader adds those of its own command, and the
// server the paths. Of the leader's command, the follower uses only what a `JobRequest` holds.
import { basename, join, resolve } from 'node:path';
import { invalidArgument } from '../../core/errors.js';
import type { Role } from '../../core/role.js';
import { flagOf, quoted } from '../../core/text.js';
import { MATCH_OPTIONS } from '../../jobs/match/options.js';
import { PUBLIC_PREDICT_OPTIONS } from '../../jobs/predict/options.js';
import { SCREEN_OPTIONS } from '../../jobs/screen/options.js';
import { methodNamed, methodOf, PUBLIC_TRAIN_OPTIONS } from '../../jobs/train/options.js';
import { checkOptions, flagFor, pick } from '../../options/option.js';
import type { OptionTable, Values } from '../../options/option.js';
import { TRAINING_OPTIONS } from '../../options/training.js';
import { commandOf, JOB_ID } from '../records/job.js';
import type { CommandName, JobRecord, JobRequest, Kind } from '../records/job.js';

/** The command line's parser, which lies above this layer. Each function gives only the options that were given. */
export interface FlagReader {
  words(command: CommandName, words: string[]): Values;
  config(command: CommandName, flags: Values, baseDir: string): Values;
}

export const COMMAND_OPTIONS: Record<CommandName, OptionTable> = {
  match: MATCH_OPTIONS,
  screen: SCREEN_OPTIONS,
  train: PUBLIC_TRAIN_OPTIONS,
  predict: PUBLIC_PREDICT_OPTIONS,
};

/** The options that name a file to write, in the job's directory. */
const OUTPUTS = ['out', 'report', 'metrics'];
const DEFAULT_OUTPUTS: Record<Role, Partial<Record<Kind, Values>>> = {
  leader: {
    match: { out: 'shared.csv' },
    screen: { out: 'screen.csv', report: 'report.html' },
    predict: { out: 'scores.csv' },
  },
  follower: { match: { out: 'shared.csv' }, screen: { out: 'aliases.csv' } },
};

/** The options that differ from job to job. */
const OF_COMMAND = [...OUTPUTS, 'method', 'from', 'initFrom'];

/** Whether a key of a `--config` object is a job's command, or a flag of one. */
export function isForJobs(key: string): boolean {
  const names = Object.values(COMMAND_OPTIONS).flatMap((table) => Object.keys(table).map(flagOf));
  const isFlag = (flag: string): boolean => [`--${key}`, `--${key.replace(/^no-/, '')}`].includes(flag);
  return Object.hasOwn(COMMAND_OPTIONS, key) || names.some(isFlag);
}

/** The names of the options in a `--config` object that a data set's flags could hold. */
export function datasetOptionsIn(config: Values): string[] {
  const names = Object.entries(COMMAND_OPTIONS).flatMap(([command, table]) => {
    const keys = Object.keys({ ...config, ...(config[command] as Values | undefined) });
    return Object.keys(table).filter((name) => keys.includes(flagFor(name, table[name]).slice(2)));
  });
  return [...new Set(names)].filter((name) => ![...OF_COMMAND, 'fresh'].includes(name));
}

const earlierJobOption = (command: CommandName): string => (command === 'train' ? 'initFrom' : 'from');

/** Refuses an option that the server sets itself, or that belongs in the other of the two places. */
export function checkSetByUser(command: CommandName, options: Values, place: 'policy' | 'command'): void {
  const table = COMMAND_OPTIONS[command];
  for (const name of Object.keys(options)) {
    const flag = flagFor(name, table[name]);
    if (!Object.hasOwn(table, name) || name === 'fresh' || (name === 'out' && command === 'train'))
      throw invalidArgument(`A job takes no ${flag}: the server sets its link, its directory and its one worker.`);
    if (place === 'policy' && OF_COMMAND.includes(name)) throw invalidArgument(`${flag} belongs in a job's command.`);
    if (place === 'command' && name === 'data')
      throw invalidArgument(`A job takes its data from --dataset, not ${flag}.`);
  }
}

/** Reads the leader's command. Paths in it are relative to `cwd`. */
export function readCommand(
  [command, ...words]: string[],
  cwd: string,
  flagReader: FlagReader,
): { request: Omit<JobRequest, 'dataset'>; options: Values } {
  if (!Object.hasOwn(COMMAND_OPTIONS, command))
    throw invalidArgument(
      `A job's command begins with match, screen, train or predict, not ${quoted(command ?? '')}. An example is: train --method trees`,
    );
  const name = command as CommandName;
  const table = COMMAND_OPTIONS[name];
  const { [earlierJobOption(name)]: from, ...options } = flagReader.words(name, words);
  checkSetByUser(name, options, 'command');
  const [ofFollower] = Object.keys(pick(table, options, ({ role }) => role === 'follower'));
  if (ofFollower) throw invalidArgument(`${flagOf(ofFollower)} is for the follower alone, in its server.json.`);
  checkOptions(table, { ...options, role: 'leader' });
  const earlier = JOB_ID.optional().safeParse(from);
  if (!earlier.success || (name === 'predict' && from === undefined))
    throw invalidArgument(`Give ${flagOf(earlierJobOption(name))} the id of a job that trains a model.`);
  for (const [key, value] of Object.entries(pick(table, options, ({ type }) => type.isPath))) {
    const path = String(value);
    if (!OUTPUTS.includes(key)) options[key] = resolve(cwd, path);
    else if (basename(path) !== path || /^(\..*|status\.json|)$/.test(path))
      throw invalidArgument(`A job writes in its own directory, so give ${flagOf(key)} a plain file name.`);
  }
  const kind = (name === 'train' ? methodOf(options).name : name) as Kind;
  return { request: { kind, from: earlier.data, countOnly: options.countOnly === true || undefined }, options };
}

/** All of a job's options but those of the link. */
export function optionsFor(job: JobRecord, role: Role, ofDataset: Values, outputOf: (id: string) => string): Values {
  const { kind, from, countOnly } = job.request;
  const command = commandOf(kind);
  const dir = outputOf(job.id);
  const earlier = from && { [earlierJobOption(command)]: outputOf(from) };
  if (command === 'train') {
    // A data set's flags may be for several methods, and a run refuses another method's.
    const ofMethod = pick({ ...TRAINING_OPTIONS, ...methodNamed(kind).options }, ofDataset);
    return { ...ofMethod, ...job.options, ...earlier, method: kind, out: dir };
  }
  const options: Values = { ...ofDataset, ...(countOnly && { countOnly }), ...job.options, ...earlier };
  const outputs = { ...(!options.countOnly && DEFAULT_OUTPUTS[role][kind]), ...options };
  for (const key of OUTPUTS) if (typeof outputs[key] === 'string') options[key] = join(dir, outputs[key]);
  return options;
}
