// Every flag that more than one command has, by group.
import { Option } from 'commander';
import { bytes, count, inputColumns, list, logLevel, number, seconds } from './flag-values.js';

type Parser = (text: string, earlier: never) => unknown;

export function flag(names: string, help: string, values?: Parser | string[]): Option {
  const option = new Option(names, help);
  if (Array.isArray(values)) return option.choices(values);
  return values ? option.argParser(values as (text: string, earlier: unknown) => unknown) : option;
}

export function group(heading: string, ...options: Option[]): Option[] {
  return options.map((option) => option.helpGroup(heading));
}

/** Left out of `--help`, and shown by `--help-all`. */
export function rare(...options: Option[]): Option[] {
  return options.map((option) => option.hideHelp());
}

export const linkFlags = (): Option[] =>
  group(
    'Link:',
    flag('--role <role>', 'the leader holds the labels', ['leader', 'follower']),
    flag('--peer <host:port>', 'where to dial; left out, this party only listens'),
    flag('--listen <[host:]port>', 'default: 50051 for the leader, 50052 for the follower'),
    flag('--no-listen', 'only dial'),
    flag('--token-file <file>', 'a secret that both parties share'),
    flag('--tls-cert <file>', "this party's certificate; see fedbridge keygen"),
    flag('--tls-key <file>', 'its key'),
    flag('--tls-ca <file>', "the peer's certificate, or a CA's"),
    ...rare(
      flag('--token <text>', 'the shared secret itself').env('FEDBRIDGE_TOKEN'),
      flag('--tls-server-name <name>', "the name in the peer's certificate"),
      flag('--insecure', 'allow clear text beyond this machine'),
      flag('--protocol <name>', 'default: auto', ['auto', 'fedbridge', 'fedlearner']),
      flag('--start-timeout <seconds>', 'how long to wait for the peer (default: 600)', seconds),
      flag('--heartbeat-timeout <seconds>', 'silence after which the peer is lost (default: 30)', seconds),
      flag('--receive-timeout <seconds>', 'the longest wait for a tensor (default: 1200)', seconds),
      flag('--max-buffered-bytes <size>', 'held in each direction (default: 64MiB)', bytes),
      flag('--max-tensor-bytes <size>', 'the largest tensor (default: 1GiB)', bytes),
    ),
  );

export const watchingFlags = (): Option[] =>
  group(
    'Watching:',
    flag('--statsd <url>', 'udp://HOST:PORT, file://PATH, stdout:// or stderr://').env('FL_STATS_URL'),
    ...rare(
      flag('--statsd-tags <form>', 'default: telegraf', ['telegraf', 'dogstatsd', 'graphite', 'none']),
      flag('--log-format <form>', 'default: text', ['text', 'json']),
      flag('--log-level <level>', 'debug, info, warn or error (default: info)', logLevel).env('FL_LOG_LEVEL'),
    ),
  );

export const readingFlags = (id = 'id', label = 'label'): Option[] =>
  group(
    'Data:',
    flag('--id-column <name>', `default: ${id}`),
    flag('--label-column <name>', `the leader's; default: ${label}`),
    ...rare(
      flag('--date-format <form>', 'such as DD/MM/YYYY'),
      flag('--duplicates <rule>', 'for repeated ids; default: refuse', ['refuse', 'first']),
    ),
  );

export const columnFlags = (): Option[] =>
  group(
    'Data:',
    flag('--exclude <names>', 'columns to leave out', list),
    ...rare(
      flag('--columns <names>', 'the feature columns; default: all others', list),
      flag('--categorical <names>', 'columns of numbers that are categories', list),
    ),
  );

export const parameterFlags = (): Option[] =>
  group(
    'Model:',
    ...rare(
      flag('--freeze <patterns>', 'initializers not to train', list),
      flag('--train-only <patterns>', 'the only initializers to train', list),
    ),
  );

export const threadsFlag = (): Option[] => group('Speed:', flag('--threads <n>', 'for the model; default: 1', count));

export const minOverlapFlag = (): Option[] =>
  group('Privacy:', ...rare(flag('--min-overlap <rows>', 'the follower refuses a smaller intersection', count)));

export const trainingFlags = (): Option[] => [
  ...group('Data:', flag('--data <path>', 'CSV, Parquet, or a directory of blocks; default: the example')),
  ...readingFlags(),
  ...columnFlags(),
  ...group(
    'Data:',
    ...rare(
      flag('--align <how>', 'default: psi', ['psi', 'ordered']),
      flag('--preprocess <how>', 'default: auto', ['auto', 'none']),
      flag('--positive-label <label>', 'of two; default: the one that sorts last'),
    ),
  ),
  ...group(
    'Model:',
    flag('--model <file>', "this party's ONNX model; default: a network built for the data"),
    ...rare(flag('--input <name=columns>', "the columns of one of the model's inputs", inputColumns)),
  ),
  ...parameterFlags(),
  ...group(
    'Training:',
    flag('--out <dir>', 'the run directory; default: fedbridge-out/ROLE'),
    flag('--fresh', 'start over instead of resuming'),
    flag('--epochs <n>', 'default: until validation stops improving', count),
    flag('--batch-size <rows>', 'default: 64', count),
    flag('--lr <rate>', 'default: 0.003, with adam', number),
    flag('--baseline', "also score the leader's columns alone"),
    ...rare(
      flag('--no-fresh', 'resume, whatever an earlier --fresh or the config file says'),
      flag('--optimizer <name>', 'default: adam', ['sgd', 'adam', 'adamw', 'adagrad']),
      flag('--loss <name>', 'default: auto', ['auto', 'bce', 'ce', 'mse']),
      flag('--seed <n>', 'default: 0', count),
      flag('--no-shuffle', 'take the rows in order'),
      flag('--valid-fraction <share>', 'default: 0.2', number),
      flag('--valid-column <name>', 'a true/false column that marks the validation rows'),
      flag('--weight-decay <rate>', "default: the optimizer's, as in PyTorch", number),
      flag('--clip-norm <norm>', "the largest norm of this party's gradients", number),
      flag('--positive-weight <factor>', "on the positive class's loss", number),
      flag('--checkpoint-every <steps>', 'default: as often as costs under 5%', count),
      flag('--reset-limit <n>', 'how often to go back to a checkpoint; default: 100', count),
    ),
  ),
  ...group(
    'Speed:',
    flag('--pipeline-depth <k>', 'batches in flight, for a far peer; default: 1', count),
    flag('--codec <name>', 'fewer bytes on the wire; default: none', ['none', 'bf16', 'int8']),
  ),
  ...threadsFlag(),
  ...group(
    'Privacy:',
    flag('--label-noise <t>', 'hide the labels in noise; try 25', number),
    flag('--label-epsilon <e>', 'label differential privacy', number),
    ...rare(flag('--secret-file <file>', 'the source of both; default: made in the run directory')),
  ),
  ...minOverlapFlag(),
];

export const workerFlags = (): Option[] =>
  group(
    'Workers:',
    ...rare(
      flag('--workers <n>', 'in this party; default: 1, or as many as mpirun or srun started', count),
      flag('--min-workers <n>', 'the fewest to go on with; default: --workers', count),
      flag('--max-workers <n>', 'the most that may join; default: --workers', count),
      flag('--master-addr <host:port>', 'where rank 0 listens for the others'),
      flag('--cluster-token-file <file>', "a secret of this party's workers alone (env: FEDBRIDGE_CLUSTER_TOKEN)"),
    ),
  );

export const fedlearnerLinkFlags = (): Option[] =>
  group(
    "Fedlearner's names:",
    ...rare(
      flag('--local-addr <host:port>', 'its port is --listen'),
      flag('--peer-addr <host:port>', '--peer'),
      flag('--application-id <id>', 'the first part of the default token, and the job in metrics').env(
        'APPLICATION_ID',
      ),
      flag('--worker-rank <r>', "this worker's number, and the second part of the default token", count),
      flag('--loglevel <level>', '--log-level', logLevel),
    ),
  );

export const fedlearnerTrainingFlags = (): Option[] =>
  group(
    "Fedlearner's names:",
    ...rare(
      flag('--mode <mode>', 'default: train', ['train', 'eval']),
      flag('--data-path <dir>', '--data, with --align ordered'),
      flag('--data-path-wildcard <pattern>', 'the blocks to read; default: all'),
      flag('--epoch-num <n>', '--epochs', count),
      flag('--checkpoint-path <dir>', '--out'),
      flag('--save-checkpoint-steps <steps>', '--checkpoint-every', count),
      flag('--export-path <dir>', 'a second place for the trained model'),
      flag('--verify-example-ids', 'send or check _verify_example_ids'),
    ),
  );
