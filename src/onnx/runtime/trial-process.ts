// Tries a program in a child process, under limits on time and memory. Nothing can stop a run of ONNX Runtime on a
// thread, or keep it from allocating, but a process can be killed.
import { fork, type ChildProcess } from 'node:child_process';
import { createHash } from 'node:crypto';
import { serialize } from 'node:v8';
import { packagePath } from '../../core/package-path.js';
import { formatBytes, formatDuration } from '../../core/text.js';
import { LruCache } from './lru-cache.js';
import type { Program, Value } from './sessions.js';

/** The child waits this long for another trial, since a model is often tried twice. */
const IDLE_MS = 1000;
const MAX_SENT_VALUES = 4096;

export interface TrialLimits {
  /** Processor time, so that a busy or paused machine refuses nothing. */
  cpuMs: number;
  bytes: number;
}

export interface TrialRequest {
  program: Program;
  /** A feed without data is all zeros. */
  feeds: (Omit<Value, 'data'> & Partial<Value>)[];
  limits: TrialLimits;
}

/** `ended` includes a run that failed: the caller's own run then fails too, and says why. */
export type TrialReply = 'started' | 'ended' | keyof TrialLimits;

/** Its message continues "a trial run ...". */
export class TrialLimitError extends Error {}

/** A job loads its model more than once, and one trial is enough. */
const passed = new LruCache<true>(16);
let idle: { child: ChildProcess; timer: NodeJS.Timeout } | undefined;

function takeChild(): ChildProcess {
  const taken = idle;
  idle = undefined;
  clearTimeout(taken?.timer);
  if (taken?.child.connected) return taken.child;
  const child = fork(packagePath('dist/onnx/runtime/trial-child.js'), {
    execArgv: [],
    env: { ...process.env, NODE_OPTIONS: '', ORT_DISABLE_TELEMETRY: '1' },
    serialization: 'advanced',
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    // Ctrl-C should not look like a crash of the model. The child ends itself once this process is gone.
    detached: true,
  });
  return child.on('error', () => {});
}

function keepChild(child: ChildProcess): void {
  if (idle) return void child.kill('SIGKILL');
  child.unref();
  child.channel?.unref();
  const end = (): void => {
    idle = undefined;
    child.kill('SIGKILL');
  };
  idle = { child, timer: setTimeout(end, IDLE_MS).unref() };
}

/** Resolves to the child's last reply, which is `started` if it crashed, and undefined if it never got that far. */
function ask(child: ChildProcess, request: TrialRequest): Promise<TrialReply | undefined> {
  return new Promise((resolve) => {
    let last: TrialReply | undefined;
    const finish = (): void => {
      child.off('message', onReply).off('close', finish).off('error', finish);
      resolve(last);
    };
    const onReply = (reply: TrialReply): void => {
      last = reply;
      if (reply !== 'started') finish();
    };
    child.on('message', onReply).on('close', finish).on('error', finish);
    child.ref();
    child.channel?.ref();
    child.send?.(request);
  });
}

/** Rejects with a `TrialLimitError` if the program passes a limit or crashes. Large feeds are tried as zeros. */
export async function tryInChildProcess(
  program: Program,
  values: Value[],
  limits: TrialLimits,
  signal?: AbortSignal,
): Promise<void> {
  signal?.throwIfAborted();
  const feeds = values.map(({ data, ...spec }) => (data.length > MAX_SENT_VALUES ? spec : { ...spec, data }));
  const key = createHash('sha256').update(program.id).update(serialize(feeds)).digest('hex');
  if (passed.get(key)) return;
  const child = takeChild();
  const kill = (): void => void child.kill('SIGKILL');
  signal?.addEventListener('abort', kill);
  const reply = await ask(child, { program, feeds, limits });
  signal?.removeEventListener('abort', kill);
  if (reply === 'ended' && !signal?.aborted) {
    passed.set(key, true);
    return keepChild(child);
  }
  kill();
  signal?.throwIfAborted();
  if (reply === 'cpuMs')
    throw new TrialLimitError(`had not ended after ${formatDuration(limits.cpuMs)} of processor time`);
  if (reply === 'bytes') throw new TrialLimitError(`asked for more than ${formatBytes(limits.bytes)} of memory`);
  if (reply === 'started') throw new TrialLimitError('crashed ONNX Runtime, or was killed for want of memory');
  // Where no process can be started, the model runs untried.
}
