// `server.json`: a party's data sets, the room that its jobs may take, and what the peer may start.
import { existsSync } from 'node:fs';
import { totalmem } from 'node:os';
import { join } from 'node:path';
import * as z from 'zod';
import { invalidArgument, messageOf, systemCodeOf } from '../../core/errors.js';
import { readJsonObject } from '../../core/files.js';
import type { Logger } from '../../core/logger.js';
import type { Role } from '../../core/role.js';
import { flagOf, formatBytes, printable, quoted } from '../../core/text.js';
import { checkOptions } from '../../options/option.js';
import type { Values } from '../../options/option.js';
import { bytes } from '../../options/values.js';
import { KINDS } from '../records/job.js';
import type { CommandName, Kind } from '../records/job.js';
import { checkSetByUser, COMMAND_OPTIONS, isForJobs } from './job-options.js';
import type { FlagReader } from './job-options.js';

const MOST_JOBS = 64;
const NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_. -]{0,59}$/u;

const whole = (least: number, most: number): z.ZodInt => {
  const error = `must be a whole number from ${least} to ${most}`;
  return z.int({ error }).min(least, { error }).max(most, { error });
};
const size = z.unknown().transform((value, context) => {
  try {
    const amount = bytes.fromText?.(['number', 'string'].includes(typeof value) ? String(value) : '') as number;
    // Whoever writes 16 or 4096 means another unit than bytes, in which every job would be killed.
    if (amount >= 2 ** 20 || Number.isNaN(Number(value))) return amount;
  } catch {
    // The message below serves for both faults.
  }
  context.addIssue({ code: 'custom', message: 'must be a size with its unit, such as "4GiB"' });
  return z.NEVER;
});
const kinds = z
  .array(z.enum(KINDS, { error: `must be one of ${KINDS.join(', ')}` }), { error: 'must be a list of kinds of job' })
  .default([]);
const DATASET = z.strictObject(
  {
    flags: z.record(z.string(), z.unknown(), { error: 'must be an object, keyed by flag name, with "data"' }),
    allow: kinds,
    ask: kinds,
    memory: size.optional(),
  },
  { error: 'must be an object with "flags"' },
);
const POLICY = z.strictObject({
  maxJobs: whole(1, MOST_JOBS).default(1),
  maxMemory: size.optional(),
  keepJobs: whole(1, 10_000).default(1000),
  datasets: z.record(z.string(), DATASET, { error: 'must be an object, keyed by the names of the data sets' }),
});

export interface Dataset {
  /** Its flags, as each command takes them. */
  options: Record<CommandName, Values>;
  allow: Kind[];
  ask: Kind[];
  /** What a job on it reserves, and may not exceed. */
  memoryBytes: number;
}

export interface Policy {
  maxJobs: number;
  maxMemoryBytes: number;
  keepJobs: number;
  datasets: Map<string, Dataset>;
}

const faultAt = (key: PropertyKey[], fault: string): Error =>
  new Error(`${printable(key.map(String).join('.'))} ${fault}`);

export function readPolicy(serverDir: string, role: Role, flagReader: FlagReader, logger?: Logger): Policy {
  const path = join(serverDir, 'server.json');
  try {
    const { maxJobs, maxMemory = machineMemory(), keepJobs, datasets } = parsed(readJsonObject(path));
    const policy: Policy = { maxJobs, maxMemoryBytes: maxMemory, keepJobs, datasets: new Map() };
    for (const [name, { flags, allow, ask, memory = Math.floor(maxMemory / maxJobs) }] of Object.entries(datasets)) {
      const key = ['datasets', name];
      const both = allow.find((kind) => ask.includes(kind));
      if (!NAME.test(name)) throw faultAt(key, 'must have a name of up to 60 letters, digits, spaces and "_.-".');
      if (both) throw faultAt(key, `has ${quoted(both)} in both "allow" and "ask". Keep one.`);
      if (memory > maxMemory) throw faultAt([...key, 'memory'], `is above maxMemory, ${formatBytes(maxMemory)}.`);
      const options = optionsByCommand([...key, 'flags'], role, (command) =>
        flagReader.config(command, flags, serverDir),
      );
      const data = String(options.train.data);
      if (!existsSync(data))
        logger?.warn(`${data} does not exist, so jobs on ${quoted(name)} will fail until it does.`);
      for (const flag of Object.keys(flags).filter((one) => !isForJobs(one)))
        logger?.warn(`${path}: ${key.join('.')}.flags: no job takes ${quoted(flag)}, so it has no effect.`);
      policy.datasets.set(name, { options, allow, ask, memoryBytes: memory });
    }
    return policy;
  } catch (cause) {
    const example = '{ "datasets": { "NAME": { "flags": { "data": "FILE" }, "allow": ["match"] } } }';
    const fault =
      systemCodeOf(cause) === 'ENOENT' ? `it does not exist. Write one, such as ${example}` : messageOf(cause);
    throw invalidArgument(`${path}: ${fault}`);
  }
}

/** A server's `--config` may also serve for commands by hand, but its jobs take their flags from the policy alone. */
export function warnOfLostFlags({ datasets }: Policy, configured: string[], logger: Logger): void {
  for (const [name, { options }] of datasets) {
    const isSet = (option: string): boolean => Object.values(options).some((values) => values[option] !== undefined);
    const lost = configured.filter((option) => !isSet(option)).map(flagOf);
    if (lost.length > 0)
      logger.warn(
        `Jobs do not get ${lost.join(', ')} from --config. Add what should hold for ${quoted(name)} to its "flags" in server.json.`,
      );
  }
}

/** In a container, that is the container's limit. */
function machineMemory(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Infinity);
}

function parsed(json: Values): z.infer<typeof POLICY> {
  const { data, error } = POLICY.safeParse(json);
  if (data) return data;
  // A misspelt key also leaves the right one missing, and is the fault to name.
  const issue = error.issues.find(({ code }) => code === 'unrecognized_keys') ?? error.issues[0];
  if (issue.code !== 'unrecognized_keys') throw faultAt(issue.path, `${issue.message}.`);
  const known = Object.keys((issue.path.length > 0 ? DATASET : POLICY).shape).join(', ');
  throw faultAt([...issue.path, issue.keys[0]], `is not a key. The keys there are ${known}.`);
}

function optionsByCommand(key: string[], role: Role, read: (command: CommandName) => Values): Dataset['options'] {
  const entries = Object.entries(COMMAND_OPTIONS).map(([command, table]) => {
    try {
      const options = read(command as CommandName);
      checkSetByUser(command as CommandName, options, 'policy');
      checkOptions(table, { ...options, role });
      if (typeof options.data !== 'string' || options.data === '-')
        throw new Error('"data" must name a file or a directory.');
      return [command, options];
    } catch (cause) {
      throw new Error(`${printable(key.join('.'))}: ${messageOf(cause)}`, { cause });
    }
  });
  return Object.fromEntries(entries) as Dataset['options'];
}
