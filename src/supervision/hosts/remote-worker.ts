// The launcher's end of one worker: the ssh process, or the like, that leads to the agent on its host.
import { spawn } from 'node:child_process';
import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { hostname, networkInterfaces } from 'node:os';
import { createInterface } from 'node:readline';
import { Alarm, systemClock } from '../../core/clock.js';
import { isLoopback } from '../../core/net/address.js';
import { packagePath } from '../../core/package-path.js';
import { formatDuration, parseJson, printable } from '../../core/text.js';
import { EXIT_TRY_AGAIN } from '../../core/exit-codes.js';
import { killGroup } from '../supervised-child.js';
import { PULSES_PER_TIMEOUT } from './agent-messages.js';
import type { FromAgent, ToAgent, WorkerExit, WorkerOrder } from './agent-messages.js';

/** With no one to answer a prompt, ssh must fail. A terminal would echo the tokens. */
const SSH = 'ssh -T -o BatchMode=yes';
/** For the last lines of output, once the agent or its remote shell has ended. */
const DRAIN_MS = 1000;

export interface RemoteExit extends WorkerExit {
  /** The agent never said that the worker ended, so it may run on until the agent misses our pulses. */
  mayBeAlive?: boolean;
}

export function isThisMachine(host: string): boolean {
  const addresses = Object.values(networkInterfaces()).flat();
  return isLoopback(host) || host === hostname() || addresses.some((own) => own?.address === host);
}

/** A plain word stays bare, so that it also suits a command that starts no shell, such as `docker exec`. */
function shellWord(word: string): string {
  return /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** The program and the arguments that run `words` on a host. `remoteShell` is a line for `sh`, as the user wrote it. */
export function commandOn(host: string, words: string[], remoteShell: string | undefined): string[] {
  if (remoteShell === undefined ? isThisMachine(host) : host === 'localhost') return words;
  const line = remoteShell ?? SSH;
  const withHost = line.includes('{host}') ? line.replaceAll('{host}', host) : `${line} ${host}`;
  return ['/bin/sh', '-c', `${withHost} "$@"`, 'sh', ...words.map(shellWord)];
}

export class RemoteWorker {
  readonly exited: Promise<RemoteExit>;
  hasStarted = false;
  private readonly shell: ChildProcessWithoutNullStreams;
  private readonly deadline = new Alarm(systemClock, () => this.hangUp());
  private exit?: WorkerExit;
  private fault?: string;
  private lastErrorLine = '';

  constructor(
    readonly host: string,
    private readonly order: WorkerOrder,
    remoteShell: string | undefined,
    private readonly onStart: () => void,
  ) {
    const agent = [process.execPath, packagePath('dist/supervision/hosts/agent.js')];
    const [program, ...args] = commandOn(host, agent, remoteShell);
    // Outside the terminal's process group, Ctrl-C does not cut the connection before the worker has its checkpoint.
    this.shell = spawn(program, args, { detached: true });
    this.shell.stdin.on('error', () => {});
    this.shell.on('error', ({ message }) => (this.fault ??= message));
    this.shell.on('exit', () => this.deadline.ringBy(systemClock.nowMs() + DRAIN_MS));
    createInterface({ input: this.shell.stdout }).on('line', (line) => this.handle(parseJson(line) as FromAgent));
    createInterface({ input: this.shell.stderr }).on('line', (line) => {
      this.lastErrorLine = line.trim() || this.lastErrorLine;
      process.stderr.write(`${line}\n`);
    });
    this.tell({ kind: 'start', ...order });
    this.expectWord();
    const pulse = setInterval(() => this.tell({ kind: 'pulse' }), order.timeoutMs / PULSES_PER_TIMEOUT);
    this.exited = new Promise((resolve) => {
      this.shell.on('close', () => {
        clearInterval(pulse);
        this.deadline.cancel();
        resolve(this.exit ?? this.loss());
      });
    });
  }

  signal(signal: NodeJS.Signals): void {
    this.tell({ kind: 'signal', signal });
  }

  /** Cuts the connection, upon which the agent ends its worker. */
  hangUp(): void {
    const isShellAlive = this.shell.exitCode === null && this.shell.signalCode === null;
    if (isShellAlive) this.fault ??= `no answer for ${formatDuration(this.order.timeoutMs)}`;
    killGroup(this.shell);
    for (const stream of this.shell.stdio) stream?.destroy();
  }

  private handle(message: FromAgent | undefined): void {
    if (message?.kind === 'output') process.stdout.write(`${message.line}\n`);
    if (message?.kind === 'exit') {
      this.exit = message;
      this.shell.stdin.end();
      this.deadline.ringBy(systemClock.nowMs() + DRAIN_MS);
    }
    if (message?.kind !== 'pulse' || this.exit) return;
    this.expectWord();
    if (this.hasStarted) return;
    this.hasStarted = true;
    this.onStart();
  }

  private expectWord(): void {
    this.deadline.cancel();
    this.deadline.ringBy(systemClock.nowMs() + this.order.timeoutMs);
  }

  private tell(message: ToAgent): void {
    if (this.shell.stdin.writable) this.shell.stdin.write(`${JSON.stringify(message)}\n`);
  }

  private loss(): RemoteExit {
    const { exitCode, signalCode } = this.shell;
    const ending = `its remote shell ${signalCode ? `was killed by ${signalCode}` : `exited with ${exitCode}`}`;
    const description = this.hasStarted
      ? `was lost: ${this.fault ?? ending}`
      : `could not start: ${this.fault ?? (printable(this.lastErrorLine, 200).replace(/\.$/, '') || ending)}`;
    return { code: EXIT_TRY_AGAIN, description, isHostFault: true, mayBeAlive: this.hasStarted };
  }
}
