import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { invalidArgument } from '../../core/errors.js';
import { aligned, escapeControls, printable } from '../../core/text.js';
import { formatStatus } from '../../run/control/job-status.js';
import { JobClient } from '../../server/client/job-client.js';
import type { JobDetails, JobInfo } from '../../server/records/job-info.js';
import { printLines } from '../terminal/watching.js';

const FOLLOW_EVERY_MS = 250;

interface Flags {
  dir?: string;
  dataset?: string;
  peerDataset?: string;
  json?: boolean;
  follow?: boolean;
  timeoutMs?: number;
}

/** `command` is the verb. */
export async function run(command: Command): Promise<number> {
  const { dir, dataset, peerDataset, json, follow, timeoutMs } = command.opts<Flags>();
  if (dir === undefined) throw invalidArgument("Give --dir, the directory of this party's server.");
  const client = new JobClient(dir);
  const verb = command.name() as 'submit' | 'list' | 'show' | 'logs' | 'wait' | 'approve' | 'reject' | 'cancel';
  const { args } = command;
  if (verb === 'submit') {
    if (dataset === undefined || peerDataset === undefined)
      throw invalidArgument(
        "Give --dataset and --peer-dataset, the names in this party's server.json and in the peer's.",
      );
    printLines((await client.submit({ dataset, peerDataset, command: args })).id);
  } else if (verb === 'list') {
    const jobs = await client.list();
    printLines(...(json ? [escapeControls(JSON.stringify(jobs))] : listLines(jobs)));
  } else if (verb === 'show') {
    const job = await client.show(args[0]);
    printLines(...(json ? [escapeControls(JSON.stringify(job))] : detailLines(job)));
  } else if (verb === 'logs') await printLog(client, args[0], follow);
  else if (verb === 'wait') return waitFor(client, args, timeoutMs);
  else printLines(stateLine(await client[verb](args[0])));
  return 0;
}

function stateLine({ id, state, reason }: JobInfo): string {
  return `${id}: ${state}.${reason ? ` ${printable(reason, 2000)}` : ''}`;
}

function listLines(jobs: JobInfo[]): string[] {
  if (jobs.length === 0) return ['There is no job yet.'];
  const rows = jobs.map(({ id, state, submittedAt, dataset, command }) => {
    return [id, state, submittedAt.slice(0, 16).replace('T', ' '), dataset, command];
  });
  return aligned([['Job', 'State', 'Submitted (UTC)', 'Data set', 'Command'], ...rows]);
}

function detailLines(job: JobDetails): string[] {
  const fields = {
    Job: job.id,
    State: job.state,
    Reason: job.reason,
    Command: job.command,
    'Data set': job.dataset,
    Submitted: job.submittedAt,
    Started: job.startedAt && `${job.startedAt}${job.starts > 1 ? `, and ${job.starts} times in all` : ''}`,
    Ended: job.endedAt,
    Directory: job.dir,
    Files: job.files.join(', '),
  };
  return [
    ...Object.entries(fields).flatMap(([label, text]) => (text ? label.padEnd(11) + printable(text, 2000) : [])),
    ...(job.status ? ['', 'Its latest process:', formatStatus(job.status)] : []),
    ...(job.output && job.state === 'done' ? ['', escapeControls(job.output.trimEnd())] : []),
  ];
}

async function printLog(client: JobClient, id: string, follows = false): Promise<void> {
  for (let from = 0; ; await sleep(FOLLOW_EVERY_MS)) {
    const { text, next, isComplete } = await client.log(id, from);
    process.stdout.write(text);
    if (isComplete || !follows || !process.stdout.writable) return;
    from = next;
  }
}

/** One after another, so that many jobs take only one of the server's connections. */
async function waitFor(client: JobClient, ids: string[], timeoutMs = Infinity): Promise<number> {
  const untilMs = performance.now() + timeoutMs;
  // A mistyped id is reported before any wait, and so is what could keep a job waiting for long.
  const jobs = [];
  for (const id of ids) jobs.push(await client.show(id));
  const waiting =
    jobs.find(({ state }) => state === 'awaiting-approval') ?? jobs.find(({ state }) => state === 'queued');
  if (waiting) process.stderr.write(`${stateLine(waiting)}\n`);
  let exitCode = 0;
  for (const id of ids) {
    const job = await client.wait(id, { timeoutMs: Math.max(Math.min(timeoutMs, 1000), untilMs - performance.now()) });
    (job.state === 'done' ? process.stdout : process.stderr).write(`${stateLine(job)}\n`);
    if (job.state !== 'done') exitCode = 1;
  }
  return exitCode;
}
