// From flags and the environment to a job's options.
import { readFileSync } from 'node:fs';
import type { Command } from 'commander';
import { invalidArgument, messageOf } from '../../core/errors.js';
import { flagOf } from '../../core/text.js';
import { FEDLEARNER_LINK_OPTIONS } from '../../options/link.js';
import type { LINK_OPTIONS, WATCHING_OPTIONS } from '../../options/link.js';
import type { Given } from '../../options/option.js';
import type { JobOptions } from '../../run/context.js';
import type { Flag } from './flag.js';
import { withOwnAddresses, withScheduledRank } from './ranks.js';
import type { RankFlags } from './ranks.js';

/** The flags that every command with a peer has. */
export type Flags = RankFlags &
  Omit<Given<typeof LINK_OPTIONS & typeof WATCHING_OPTIONS & typeof FEDLEARNER_LINK_OPTIONS>, 'listen'>;

const SOURCES_BY_STRENGTH = ['config', 'env', 'cli'];

function strengthOf(command: Command, name: string): number {
  return SOURCES_BY_STRENGTH.indexOf(command.getOptionValueSource(name) ?? '');
}

/** Of two flags for one thing, the name of the one that was given, or given in the stronger place. */
function stronger(command: Command, one: string, other: string): string {
  const strength = (name: string): number => strengthOf(command, name);
  if (strength(one) < 0 || strength(one) !== strength(other)) return strength(other) > strength(one) ? other : one;
  const [first, second] = [one, other].map(
    (name) => command.options.find((option) => option.attributeName() === name)?.long,
  );
  throw invalidArgument(`Give ${first} or ${second}, not both.`);
}

/** The flags that were given, under our own names. */
export function flagsOf(command: Command): Flags {
  const flags = command.opts<Record<string, unknown>>();
  const given = Object.entries(flags).filter(([name]) => command.getOptionValueSource(name) !== 'default');
  const aliased = (command.options as Flag[]).flatMap((flag) =>
    flag.aliasOf ? [[flag.aliasOf, flags[stronger(command, flag.aliasOf, flag.attributeName())]] as const] : [],
  );
  const own: Flags = Object.fromEntries([...given, ...aliased]);
  const isOverruled = strengthOf(command, 'localAddr') > strengthOf(command, 'listen');
  const listen = isOverruled ? own.localAddr?.replace(/^.*:/, '') : own.listen;
  return withScheduledRank({ ...own, listen }, process.env);
}

function readTokenFile(path: string, flag: string): string {
  let token: string;
  try {
    token = readFileSync(path, 'utf8').trim();
  } catch (cause) {
    throw invalidArgument(`Cannot read ${flag}: ${messageOf(cause)}`);
  }
  if (token === '') throw invalidArgument(`${flag} ${path} is empty. Put a long random text in it.`);
  return token;
}

/** A secret from the file that a flag names, or from a variable. */
export function secretOf(command: Command, fileOption: string, variable: string): string | undefined {
  const path = command.getOptionValue(fileOption) as string | undefined;
  const fromEnvironment = command.getOptionValueSource(fileOption) === 'cli' ? undefined : process.env[variable];
  return fromEnvironment || (path && readTokenFile(path, flagOf(fileOption)));
}

function tokenOf(command: Command): string | undefined {
  const name = stronger(command, 'token', 'tokenFile');
  const value = command.getOptionValue(name) as string | undefined;
  return name === 'token' || value === undefined ? value : readTokenFile(value, '--token-file');
}

export function jobOptionsOf<Options extends JobOptions>(command: Command): Options {
  const flags = withOwnAddresses(flagsOf(command), process.env);
  const {
    role,
    tlsCert,
    tlsKey,
    tlsCa,
    tlsServerName,
    applicationId = FEDLEARNER_LINK_OPTIONS.applicationId.default,
  } = flags;
  if (!role)
    throw invalidArgument('Give --role leader or --role follower. The leader is the party that holds the labels.');
  const { EGRESS_URL, EGRESS_HOST, EGRESS_DOMAIN } = process.env;
  const usesTls = [tlsCert, tlsKey, tlsCa, tlsServerName].some((value) => value !== undefined);
  const options: JobOptions = {
    ...flags,
    role,
    token: tokenOf(command),
    clusterToken: secretOf(command, 'clusterTokenFile', 'FEDBRIDGE_CLUSTER_TOKEN'),
    publicToken: `${applicationId}-${flags.workerRank ?? 0}`,
    tls: usesTls ? { cert: tlsCert ?? '', key: tlsKey ?? '', ca: tlsCa ?? '', serverName: tlsServerName } : undefined,
    gateway: EGRESS_URL ? { url: EGRESS_URL, host: EGRESS_HOST, domain: EGRESS_DOMAIN } : undefined,
  };
  // Fedlearner's --data-path is data that has been joined already.
  const implied = command.getOptionValue('dataPath') === undefined ? {} : { align: 'ordered' };
  return { ...implied, ...options } as Options;
}
