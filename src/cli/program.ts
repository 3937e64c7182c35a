import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import type { Option } from 'commander';
import { packagePath } from '../core/package-path.js';
import { applyConfigFile } from './config-file.js';
import { count, seconds } from './flag-values.js';
import * as flags from './flags.js';
import { flag, group } from './flags.js';

const EXAMPLES = {
  fedbridge: [
    'fedbridge demo',
    'fedbridge --role leader --peer localhost:50052 --data bank.csv --label-column y',
    'fedbridge --role follower --peer localhost:50051 --data shop.csv',
    'fedbridge train --help',
  ],
  train: [
    'fedbridge --role leader --peer localhost:50052 --data bank.csv --label-column y',
    'fedbridge --role follower --peer localhost:50051 --data shop.csv',
  ],
  predict: [
    'fedbridge predict --role leader --peer localhost:50052 --from fedbridge-out/leader --data new.csv --out scores.csv',
    'fedbridge predict --role follower --peer localhost:50051 --from fedbridge-out/follower --data shop.csv',
  ],
  serve: [
    'fedbridge serve --role leader --peer localhost:50052 --from fedbridge-out/leader --data bank.csv --http 8080',
  ],
  ping: ['fedbridge ping --role leader --peer localhost:50052'],
  keygen: ['fedbridge keygen --name bank.example --out keys'],
  launch: ['fedbridge launch --workers 4 -- train --role leader --listen 51000 --peer localhost:52000'],
} as Partial<Record<string, string[]>>;

function withExamples(command: Command): Command {
  const examples = EXAMPLES[command.name()];
  return examples ? command.addHelpText('after', `\nExamples:\n  ${examples.join('\n  ')}`) : command;
}

function withFlags(command: Command, ...options: Option[]): Command {
  for (const option of options) {
    // Templates turn an unset variable into an empty one. An empty secret is still refused, not replaced by the default.
    if (option.envVar && process.env[option.envVar] === '' && option.long !== '--token') option.envVar = undefined;
    command.addOption(option);
  }
  if (options.some(({ hidden }) => hidden)) {
    command
      .addOption(flag('--help-all', 'show the rarer flags too').helpGroup('General:'))
      .on('option:help-all', () => {
        for (const option of options) option.hideHelp(false);
        command.help();
      });
  }
  return withExamples(command);
}

/** A command that has a peer. */
function linked(command: Command, ...options: Option[]): Command {
  const config = group('General:', flag('--config <file>', 'JSON, keyed by flag name'));
  return withFlags(
    command,
    ...flags.linkFlags(),
    ...options,
    ...flags.watchingFlags(),
    ...flags.fedlearnerLinkFlags(),
    ...config,
  );
}

const scoringFlags = (): Option[] => [
  ...group(
    'Data:',
    flag('--from <dir>', 'the run directory of a finished training run'),
    flag('--data <path>', 'the rows to score'),
  ),
  ...flags.readingFlags('as in training', 'as in training'),
  ...flags.threadsFlag(),
];

export function buildProgram(): Command {
  const { version } = JSON.parse(readFileSync(packagePath('package.json'), 'utf8')) as { version: string };
  const program = withExamples(new Command('fedbridge'))
    .description('Two organisations train one model on their own columns, without sharing a row.')
    .version(version)
    .enablePositionalOptions()
    .configureOutput({
      outputError: (text, write) =>
        write(text.replace(/(too many arguments for '(train|predict|serve)'.*)/, '$1 Give the data with --data.')),
    })
    .exitOverride();
  const add = (name: string, summary: string, isDefault = false): Command =>
    program
      .command(name, { isDefault })
      .description(summary)
      .optionsGroup('General:')
      .helpOption('-h, --help', 'show this help');

  linked(
    add('train', 'train with the peer (the default command)', true),
    ...flags.trainingFlags(),
    ...flags.workerFlags(),
    ...flags.fedlearnerTrainingFlags(),
  );
  withFlags(
    add('demo', 'run both parties here, on the bundled example'),
    flag('--out <dir>', 'default: fedbridge-out/demo'),
  );
  linked(
    add('predict', 'score new rows with the peer'),
    ...scoringFlags(),
    ...group('Data:', flag('--out <file>', "the leader's CSV of predictions; default: standard output")),
    ...flags.minOverlapFlag(),
    ...flags.workerFlags(),
  );
  linked(
    add('serve', 'score ids over HTTP with the peer'),
    ...scoringFlags(),
    ...group(
      'Serving:',
      flag('--http <[host:]port>', 'where the leader answers; default: 127.0.0.1:8080'),
      flag('--http-token-file <file>', 'a bearer token, needed beyond loopback (env: FEDBRIDGE_HTTP_TOKEN)'),
      flag('--max-ids-per-minute <n>', 'the most that the follower answers', count),
      flag('--audit-log <file>', 'where the follower records each id asked for'),
    ),
  );
  linked(add('ping', 'test the link to the peer'));
  withFlags(
    add('inspect', 'show how a data file is read, or what a model trains').argument('<file>'),
    ...flags.readingFlags(),
    ...flags.columnFlags(),
    ...flags.parameterFlags(),
  );
  withFlags(
    add('keygen', 'make a key and a certificate for TLS'),
    flag('--name <name>', 'the host name that it is valid for').makeOptionMandatory(),
    flag('--out <dir>', 'where to write them').default('.'),
  );
  withFlags(
    add('status', 'show what the job in a run directory is doing').argument('<dir>'),
    flag('--json', 'for programs'),
  );
  withFlags(
    add('abort', 'stop the job in a run directory, and its peer').argument('<dir>'),
    flag('--grace <seconds>', 'before it is killed; default: 10', seconds),
  );
  withFlags(
    add('launch', "run and supervise one party's workers").argument('<command...>').passThroughOptions(),
    flag('--workers <n>', 'default: 1', count),
    flag('--max-restarts <k>', 'for each worker; default: 10', count),
  );
  return program;
}

/** The command that the arguments choose, with its flags read. Throws a CommanderError once help or a fault is printed. */
export function parseCommand(args: string[]): Command {
  const program = buildProgram();
  let chosen = program;
  for (const command of program.commands) command.action(() => void (chosen = command));
  const [first = '--help'] = args;
  if (!first.startsWith('-') && first !== 'help' && !program.commands.some((command) => command.name() === first)) {
    program.error(`error: unknown command '${first}'. See fedbridge --help.`);
  }
  program.parse(args.length > 0 ? args : [first], { from: 'user' });
  applyConfigFile(chosen);
  return chosen;
}
