// Two job servers on loopback, each a real process.
import fs from 'node:fs';
import path from 'node:path';
import { onTestFinished } from 'vitest';
import { JobClient } from '../../src/index.js';
import { commandPair, ROLES, run, until } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { customers, writeTables } from '../support/tables.js';

export const ALL_KINDS = ['match', 'screen', 'network', 'trees', 'scorecard', 'predict'];
export const DATASETS = { leader: 'loans', follower: 'purchases' };

/**
 * `leader` and `follower` may each hold `policy` (top-level keys of server.json), `dataset` (those of its one data set),
 * `flags` (the data set's) and `server` (the server's own flags). Nothing is started yet.
 */
export async function serverPair({ rows = customers({ count: 200 }), proxy, ...given } = {}) {
  const tables = writeTables(rows, { leader: given.leader?.table, follower: given.follower?.table });
  const dirs = { leader: scratch(), follower: scratch() };
  const flagsOf = (role) => ({ dir: dirs[role], ...given[role]?.server });
  const commands = await commandPair({
    command: 'server',
    proxy,
    leader: flagsOf('leader'),
    follower: flagsOf('follower'),
  });
  const pair = {
    tables,
    dirs,
    flags: commands.flags,
    processes: {},
    leader: new JobClient(dirs.leader),
    follower: new JobClient(dirs.follower),

    writePolicy(role, { policy, dataset, flags } = {}) {
      const own = { flags: { data: tables[role].data, ...flags }, allow: ALL_KINDS, ...dataset };
      const json = { maxJobs: 2, datasets: { [DATASETS[role]]: own }, ...policy };
      fs.writeFileSync(path.join(dirs[role], 'server.json'), JSON.stringify(json));
    },
    async start(...roles) {
      const chosen = roles.length > 0 ? roles : ROLES;
      for (const role of chosen) pair.processes[role] = commands.start(role);
      for (const role of chosen) {
        const answers = () => pair[role].list().catch(() => undefined);
        await until(answers, () => `the ${role}'s server:\n${pair.processes[role].stderr}`);
      }
      return pair;
    },
    async stop(role, signal = 'SIGKILL') {
      pair.processes[role].kill(signal);
      return pair.processes[role].exited;
    },
    async submit(...command) {
      const job = { dataset: DATASETS.leader, peerDataset: DATASETS.follower, command: command.map(String) };
      return (await pair.leader.submit(job)).id;
    },
    /** Both parties' records, once the job is in one of the states on both. By default that is any end. */
    async both(id, ...states) {
      const options = { states: states.length > 0 ? states : undefined, timeoutMs: 100_000 };
      const leader = await pair.leader.wait(id, options);
      await until(async () => (await pair.follower.list()).some((job) => job.id === id));
      return { leader, follower: await pair.follower.wait(id, options) };
    },
    jobs: (role, verb, ...args) => run(['jobs', verb, '--dir', dirs[role], ...args]),
    audit: (role = 'follower') => readLines(path.join(dirs[role], 'audit.jsonl')),
  };
  for (const role of ROLES) pair.writePolicy(role, given[role]);
  // It runs after the servers are killed, and before their directories are removed.
  onTestFinished(() => until(() => ROLES.every((role) => jobProcessesIn(dirs[role]).length === 0)));
  return pair;
}

export const startServers = async (settings) => (await serverPair(settings)).start();

export const readLines = (file) =>
  fs
    .readFileSync(file, 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));

/** `{ id, pid }` of each live process that holds a job of this server, as the kernel and the locks tell. */
export function jobProcessesIn(serverDir) {
  const entries = (...parts) => (fs.existsSync(path.join(...parts)) ? fs.readdirSync(path.join(...parts)) : []);
  return entries(serverDir, 'jobs').flatMap((id) =>
    entries(serverDir, 'jobs', id, 'out', '.live')
      .map((name) => ({ id, pid: Number(/^lock-(\d+)-\w+$/.exec(name)?.[1]) }))
      .filter(({ pid }) => commandLineOf(pid).includes(id)),
  );
}

function commandLineOf(pid) {
  try {
    return fs.readFileSync(`/proc/${pid}/cmdline`, 'latin1');
  } catch {
    return '';
  }
}
