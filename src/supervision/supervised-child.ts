// Starts one supervised process, and lets that process notice when its supervisor dies.
import { type ChildProcess, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { FedbridgeError, messageOf } from '../core/errors.js';
import { exitCodeAfter } from '../core/exit-codes.js';

/** Tells a child that its IPC channel leads to a supervisor, and not to some other parent that may let go of it. */
const SUPERVISED_VARIABLE = 'FEDBRIDGE_SUPERVISED';
export const ORPHAN_GRACE_MS = 3000;

export type OutputStream = 'stdout' | 'stderr';

export interface ChildExit {
  /** As a shell gives it: 128 plus the number of a fatal signal. */
  code: number;
  description: string;
}

/** Kills a child that was started `detached`, with all that it started in turn. */
export function killGroup({ pid }: ChildProcess): void {
  try {
    if (pid) process.kill(-pid, 'SIGKILL');
  } catch {
    // All of them have ended already.
  }
}

export function startChild(
  args: string[],
  env: NodeJS.ProcessEnv | undefined,
  onLine?: (line: string, stream: OutputStream) => void,
): { child: ChildProcess; exited: Promise<ChildExit> } {
  const output = onLine ? 'pipe' : 'inherit';
  const child = spawn(process.execPath, args, {
    env: { ...process.env, ...env, [SUPERVISED_VARIABLE]: '1' },
    stdio: ['ignore', output, output, 'ipc'],
    // Outside the terminal's process group, Ctrl-C reaches the child only as the supervisor passes it on: once.
    detached: true,
  });
  for (const stream of ['stdout', 'stderr'] as const) {
    const input = child[stream];
    if (input) createInterface({ input }).on('line', (line) => onLine?.(line, stream));
  }
  const exited = new Promise<ChildExit>((resolve, reject) => {
    child.on('error', (cause) => {
      reject(new FedbridgeError('INTERNAL', `Cannot run a child process: ${messageOf(cause)}`, { cause }));
    });
    child.on('close', (code, signal) => {
      if (signal) resolve({ code: exitCodeAfter(signal), description: `was killed by ${signal}` });
      else resolve({ code: code ?? 1, description: `exited with ${code}` });
    });
  });
  return { child, exited };
}

/**
 * For a program to call as it starts. If it has a supervisor and that dies, even by SIGKILL, the program gets SIGTERM,
 * and is killed if it is still there a few seconds later.
 */
export function exitWithSupervisor(): void {
  if (!process.env[SUPERVISED_VARIABLE] || !process.send) return;
  const leave = (): void => {
    setTimeout(() => process.kill(process.pid, 'SIGKILL'), ORPHAN_GRACE_MS).unref();
    process.kill(process.pid, 'SIGTERM');
  };
  if (process.connected) process.once('disconnect', leave);
  else leave();
  process.channel?.unref();
}
