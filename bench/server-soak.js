// Runs jobs of every kind through two servers, while their processes and the servers are killed at random.
// `node bench/run.js server-soak JOBS [SEED]` sets the length. It needs Linux, to find the processes.
import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Random } from '../dist/core/random.js';
import { ROLES } from './support/commands.js';
import { madeUpRows, writeTables } from './support/datasets.js';
import { startJobServers } from './support/job-servers.js';
import { scratchDirectory } from './support/processes.js';

const OPEN_AT_ONCE = 6;
const MEAN_MS_BETWEEN_KILLS = 2500;
const STUCK_MS = 180_000;
const ENDS = ['done', 'failed', 'cancelled', 'rejected'];

/** Each with the state that it must end in unless it is cancelled, and the files that must then equal a calm job's. */
const JOBS = [
  { command: 'train --epochs 20 --batch-size 16 --checkpoint-every 50', leader: 'model.onnx', follower: 'model.onnx' },
  {
    command: 'train --method trees --trees 12 --bins 8 --checkpoint-every 3',
    leader: 'model.onnx',
    follower: 'model.onnx',
  },
  { command: 'predict --from', leader: 'scores.csv' },
  { command: 'match', leader: 'shared.csv', follower: 'shared.csv' },
  { command: 'screen', leader: 'screen.csv', follower: 'aliases.csv' },
  { command: 'train --method scorecard', state: 'rejected' },
  { command: 'train --label-column absent', state: 'failed' },
];

/** The pids of the processes of these jobs, with each one's id and parent. */
function processesOf(ids) {
  return readdirSync('/proc').flatMap((pid) => {
    try {
      const id = /\0--application-id\0(\w+)/.exec(readFileSync(`/proc/${pid}/cmdline`, 'latin1'))?.[1];
      const parent = Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))[1]);
      return ids.has(id) ? { pid: Number(pid), id, parent } : [];
    } catch {
      return [];
    }
  });
}

export async function soak({ jobCount, seed = 0, link }) {
  const random = new Random('server soak', seed);
  const tables = writeTables(madeUpRows(400, 2, 3));
  const secretFile = join(scratchDirectory(), 'secret');
  writeFileSync(secretFile, 'a secret for this soak alone');
  const follower = { 'secret-file': secretFile, screen: { 'histogram-noise': 0 } };
  const servers = await startJobServers((role) => {
    const flags = { ...tables[role], ...(role === 'follower' && follower) };
    return {
      maxJobs: 2,
      datasets: { rows: { flags, allow: ['network', 'trees', 'predict', 'match'], ask: ['screen'] } },
    };
  }, link);
  const submitted = new Map();
  const kills = { processes: 0, servers: 0 };

  async function submit(kind) {
    const command = [
      ...kind.command.split(' '),
      ...(kind.command.endsWith('--from') ? [[...submitted.keys()][0]] : []),
    ];
    const { id } = await servers.leader.client.submit({ dataset: 'rows', peerDataset: 'rows', command });
    submitted.set(id, { kind });
  }

  async function openJobs() {
    const lists = await Promise.all(ROLES.map((role) => servers[role].client.list()));
    for (const { id, state } of lists[1])
      if (state === 'awaiting-approval') await servers.follower.client.approve(id).catch(() => {});
    const hasEnded = (id) => lists.every((list) => ENDS.includes(list.find((job) => job.id === id)?.state));
    return [...submitted.keys()].filter((id) => !hasEnded(id));
  }

  async function disturb(open) {
    const server = servers[ROLES[random.below(2)]];
    const processes = processesOf(submitted);
    const choice = random.next();
    if (choice < 0.15) {
      const id = open[random.below(open.length)];
      await server.client.cancel(id).then(
        () => (submitted.get(id).wasCancelled = true),
        () => {},
      );
    } else if (choice < 0.4) {
      kills.servers++;
      await server.stop('SIGKILL');
      await server.start();
    } else if (processes.length > 0) {
      kills.processes++;
      try {
        process.kill(processes[random.below(processes.length)].pid, 'SIGKILL');
      } catch {
        kills.processes--;
      }
    }
  }

  try {
    for (const kind of JOBS) await submit(kind);
    while ((await openJobs()).length > 0) await sleep(100);
    for (
      let movedAtMs = Date.now(), open;
      (open = await openJobs()).length > 0 || submitted.size < JOBS.length + jobCount;
    ) {
      if (open.length < OPEN_AT_ONCE && submitted.size < JOBS.length + jobCount) {
        await submit(JOBS[random.below(JOBS.length)]);
        movedAtMs = Date.now();
      } else if (random.next() < 100 / MEAN_MS_BETWEEN_KILLS) await disturb(open);
      const processes = processesOf(submitted);
      for (const role of ROLES) {
        const own = processes.filter(({ parent }) => parent === servers[role].process.child.pid).map(({ id }) => id);
        assert(own.length <= 2 && new Set(own).size === own.length, `The ${role} runs ${own}.`);
      }
      assert(Date.now() - movedAtMs < STUCK_MS, `These jobs are stuck: ${open}`);
      await sleep(100);
    }
    return { kills, ...(await checkEnds(servers, submitted)) };
  } finally {
    await Promise.all(ROLES.map((role) => servers[role].stop('SIGTERM')));
    assert.deepEqual(processesOf(submitted), [], 'These processes outlived their servers.');
  }
}

async function checkEnds(servers, submitted) {
  const calm = new Map();
  const result = { states: {}, starts: 0 };
  for (const [id, { kind, wasCancelled }] of submitted) {
    const twins = { leader: await servers.leader.client.show(id), follower: await servers.follower.client.show(id) };
    const { state, starts } = twins.leader;
    const story = `${id} (${kind.command}): ${ROLES.map((role) => `${twins[role].state}, ${twins[role].reason}`).join('; ')}`;
    assert.equal(twins.follower.state, state, story);
    assert(state === (kind.state ?? 'done') || (wasCancelled && state === 'cancelled'), story);
    if (!calm.has(kind)) calm.set(kind, twins);
    else {
      result.states[state] = (result.states[state] ?? 0) + 1;
      result.starts += starts;
    }
    for (const role of state === 'done' ? ROLES.filter((one) => kind[one]) : []) {
      const [own, expected] = [twins, calm.get(kind)].map((job) => join(job[role].dir, kind[role]));
      assert(
        existsSync(own) && readFileSync(own).equals(readFileSync(expected)),
        `The ${role}'s ${kind[role]} differs in ${story}`,
      );
    }
  }
  return result;
}

export async function run(jobCount = 200, seed = 0) {
  const { kills, states, starts } = await soak({ jobCount, seed });
  console.log(
    `${jobCount} jobs took ${starts} starts, through ${kills.processes} kills of processes and ${kills.servers} of servers.`,
  );
  console.log("Each ended as its twin did, and each that is done has a calm job's files:", states);
}
