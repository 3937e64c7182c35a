// The program that the launcher starts on a host, once for each worker. It runs the worker, and ends it when the launcher
// has gone. Nothing else would: ssh sends no signal to a command whose connection is lost.
import type { ChildProcess } from 'node:child_process';
import { createInterface } from 'node:readline';
import { Alarm, systemClock } from '../../core/clock.js';
import { messageOf } from '../../core/errors.js';
import { EXIT_FAILED, EXIT_TRY_AGAIN } from '../../core/exit-codes.js';
import { wasAborted } from '../../run/control/control-client.js';
import { wasBegunSince } from '../../run/store/checkpoint-store.js';
import { ORPHAN_GRACE_MS, startChild } from '../supervised-child.js';
import { FINAL_CODES } from '../supervisor.js';
import { PULSES_PER_TIMEOUT } from './agent-messages.js';
import type { FromAgent, ToAgent, WorkerExit, WorkerOrder } from './agent-messages.js';

let worker: ChildProcess | undefined;
let timeoutMs = Infinity;
/** Why this agent stopped its worker without being told to. */
let ownReason: string | undefined;
const silence = new Alarm(systemClock, abandon);

function tell(message: FromAgent, then?: () => void): void {
  // The line feed in front ends whatever a login script has printed.
  process.stdout.write(`\n${JSON.stringify(message)}\n`, then);
}

function stopWorker(reason: string): void {
  if (!worker) process.exit(EXIT_FAILED);
  if (!ownReason) worker.kill('SIGTERM');
  ownReason ??= reason;
}

function abandon(): void {
  stopWorker('lost contact with the launcher');
  setTimeout(() => worker?.kill('SIGKILL'), ORPHAN_GRACE_MS);
  // The last message may have nowhere to go.
  setTimeout(() => process.exit(EXIT_FAILED), 2 * ORPHAN_GRACE_MS);
}

async function runWorker({ cwd, args, env, jobDirectory, isFresh, ageMs }: WorkerOrder): Promise<WorkerExit> {
  const sinceMs = Date.now() - ageMs;
  process.chdir(cwd);
  const resumes = isFresh && wasBegunSince(jobDirectory, sinceMs);
  const { child, exited } = startChild(resumes ? [...args, '--no-fresh'] : args, env, (line, stream) => {
    if (stream === 'stdout') tell({ kind: 'output', line });
    else process.stderr.write(`${line}\n`);
  });
  worker = child;
  tell({ kind: 'pulse' });
  setInterval(() => tell({ kind: 'pulse' }), timeoutMs / PULSES_PER_TIMEOUT);
  const { code, description } = await exited;
  if (code !== 0 && ownReason) return { code: EXIT_TRY_AGAIN, description: ownReason, isHostFault: true };
  if (FINAL_CODES.includes(code)) return { code, description, isHostFault: false };
  // A job that `abort` had to kill looks like a crash.
  if (await wasAborted(jobDirectory, sinceMs)) return { code: EXIT_FAILED, description, isHostFault: false };
  return { code, description, isHostFault: code !== EXIT_TRY_AGAIN };
}

function handle(message: ToAgent): void {
  if (message.kind === 'signal') worker?.kill(message.signal);
  if (message.kind === 'start') {
    timeoutMs = message.timeoutMs;
    void runWorker(message)
      .catch((caught) => ({
        code: EXIT_TRY_AGAIN,
        description: `could not start: ${messageOf(caught)}`,
        isHostFault: true,
      }))
      .then((exit) => process.stderr.write('', () => tell({ kind: 'exit', ...exit }, () => process.exit())));
  }
  silence.cancel();
  silence.ringBy(systemClock.nowMs() + timeoutMs);
}

for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const)
  process.on(signal, () => stopWorker(`was stopped by ${signal} on its host`));
createInterface({ input: process.stdin })
  .on('line', (line) => handle(JSON.parse(line) as ToAgent))
  .on('close', abandon);
