// Every command, in the order of the help. `../commands/NAME.ts` runs it.
import { MATCH_OPTIONS } from '../../jobs/match/options.js';
import { PREDICT_OPTIONS } from '../../jobs/predict/options.js';
import { SCREEN_OPTIONS } from '../../jobs/screen/options.js';
import { SERVE_OPTIONS } from '../../jobs/serve/options.js';
import { TRAIN_OPTIONS } from '../../jobs/train/options.js';
import { PARAMETER_OPTIONS } from '../../methods/network/options.js';
import { COLUMN_OPTIONS, READING_OPTIONS } from '../../options/data.js';
import { FEDLEARNER_LINK_OPTIONS, LINK_OPTIONS, WATCHING_OPTIONS } from '../../options/link.js';
import { group, option } from '../../options/option.js';
import type { OptionTable } from '../../options/option.js';
import { SERVER_OPTIONS } from '../../options/server.js';
import { onOff, path, seconds, text, whole } from '../../options/values.js';
import { HOST_OPTIONS } from '../../supervision/hosts/options.js';

export interface CommandSchema {
  summary: string;
  argument?: string;
  options: OptionTable;
  examples?: string[];
  /** Its subcommands. */
  verbs?: Record<string, CommandSchema>;
}

/** A command that has a peer also takes the flags of the link, of watching and `--config`. */
function withPeer(options: OptionTable): OptionTable {
  const config = group('General', { config: option(path('file'), 'JSON, keyed by flag name') });
  return { ...LINK_OPTIONS, ...options, ...WATCHING_OPTIONS, ...FEDLEARNER_LINK_OPTIONS, ...config };
}

/** A verb of `fedbridge jobs`. */
function jobsVerb(summary: string, argument?: string, options?: OptionTable): CommandSchema {
  return { summary, argument, options: { dir: option(path('dir'), "the --dir of this party's server"), ...options } };
}

const SUBMIT = 'fedbridge jobs submit --dir bank --dataset loans --peer-dataset purchases --';
const JSON_FLAG = { json: option(onOff, 'for programs') };

export const COMMANDS = {
  train: {
    summary: 'train with the peer (the default command)',
    options: withPeer(TRAIN_OPTIONS),
    examples: [
      'fedbridge train --role leader --peer localhost:50052 --method trees --data bank.csv --label-column y',
      'fedbridge train --role follower --peer localhost:50051 --method trees --data shop.csv',
    ],
  },
  demo: {
    summary: 'run both parties here, on the bundled example',
    options: {
      out: option(path('dir'), "for both runs, and a copy of the example's data", { default: 'fedbridge-out/demo' }),
      method: option(TRAIN_OPTIONS.method.type, '', { default: 'network' }),
    },
  },
  match: {
    summary: 'find the ids that both parties hold',
    options: withPeer({
      ...MATCH_OPTIONS,
      ...group('General', { json: option(onOff, 'print the counts for programs') }),
    }),
    examples: [
      'fedbridge match --role leader --peer localhost:50052 --data bank.csv --out shared.csv',
      'fedbridge match --role follower --peer localhost:50051 --data shop.csv',
    ],
  },
  screen: {
    summary: "find what each of both parties' columns is worth",
    options: withPeer(SCREEN_OPTIONS),
    examples: [
      'fedbridge screen --role leader --peer localhost:50052 --data bank.csv --label-column y --report worth.html',
      'fedbridge screen --role follower --peer localhost:50051 --data shop.csv',
    ],
  },
  predict: {
    summary: 'score new rows with the peer',
    options: withPeer(PREDICT_OPTIONS),
    examples: [
      'fedbridge predict --role leader --peer localhost:50052 --from fedbridge-out/leader --data new.csv --out scores.csv',
      'fedbridge predict --role follower --peer localhost:50051 --from fedbridge-out/follower --data shop.csv',
    ],
  },
  serve: {
    summary: 'score over HTTP with the peer',
    options: withPeer(SERVE_OPTIONS),
    examples: [
      'fedbridge serve --role leader --peer localhost:50052 --from fedbridge-out/leader --data bank.csv --http 8080',
      'fedbridge serve --role follower --peer localhost:50051 --from fedbridge-out/follower --lookup-url http://localhost:8000',
    ],
  },
  server: {
    summary: "run jobs with the peer's server, within a policy",
    options: withPeer(SERVER_OPTIONS),
    examples: [
      'fedbridge server --role leader --peer localhost:50052 --dir bank --http 8080',
      'fedbridge server --role follower --peer localhost:50051 --dir shop',
    ],
  },
  jobs: {
    summary: "submit, watch and approve a server's jobs",
    options: {},
    verbs: {
      submit: {
        ...jobsVerb('on the leader: queue a job, and print its id', '<command...>', {
          dataset: option(text('name'), "a data set in this party's server.json"),
          peerDataset: option(text('name'), "one in the follower's"),
        }),
        examples: [`${SUBMIT} match`, `${SUBMIT} train --method trees`, `${SUBMIT} predict --from JOB --reasons 2`],
      },
      list: jobsVerb('list the jobs, oldest first', undefined, JSON_FLAG),
      show: jobsVerb("show a job's progress, statistics and errors", '<job>', JSON_FLAG),
      logs: jobsVerb("print a job's log", '<job>', { follow: option(onOff, 'go on until the job ends') }),
      wait: jobsVerb('wait for jobs to end; exit 1 unless all are done', '<job...>', {
        timeoutMs: option(seconds, 'then exit 138, and let the jobs go on'),
      }),
      approve: jobsVerb('on the follower: let a job run', '<job>'),
      reject: jobsVerb('on the follower: turn a job down', '<job>'),
      cancel: jobsVerb('end a job on both sides', '<job>'),
    },
    examples: [`${SUBMIT} train --method trees`, 'fedbridge jobs list --dir bank'],
  },
  ping: {
    summary: 'test the link to the peer',
    options: withPeer({}),
    examples: ['fedbridge ping --role leader --peer localhost:50052'],
  },
  inspect: {
    summary: 'show how a data file is read, or what a model trains',
    argument: '<file>',
    options: { ...READING_OPTIONS, ...COLUMN_OPTIONS, ...PARAMETER_OPTIONS },
  },
  keygen: {
    summary: 'make a key and a certificate for TLS',
    options: {
      name: option(text('name'), 'the host name that it is valid for'),
      out: option(path('dir'), 'where to write them', { default: '.' }),
    },
    examples: ['fedbridge keygen --name bank.example --out keys'],
  },
  status: {
    summary: 'show what the job in a run directory is doing',
    argument: '<dir>',
    options: JSON_FLAG,
  },
  abort: {
    summary: 'stop the job in a run directory, and its peer',
    argument: '<dir>',
    options: { graceMs: option(seconds, 'before it is killed; default: 10') },
  },
  launch: {
    summary: "run and supervise one party's workers",
    argument: '<command...>',
    options: {
      workers: option(whole('n'), 'default: 1, or the slots that the script lists at first'),
      maxRestarts: option(whole('k'), 'for each worker', { default: 10 }),
      ...HOST_OPTIONS,
    },
    examples: [
      'fedbridge launch --workers 4 -- train --role leader --listen 51000 --peer localhost:52000',
      'fedbridge launch --host-discovery-script hosts.sh --min-workers 2 --max-workers 8 -- train --config party.json',
    ],
  },
} satisfies Record<string, CommandSchema>;
