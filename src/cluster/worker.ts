import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import type { IncomingMessage } from 'node:http';
import { connect as connectTcp } from 'node:net';
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { connect as connectTls } from 'node:tls';
import type { TLSSocket } from 'node:tls';
import { formatAddress } from '../core/net/address.js';
import { pause } from '../core/clock.js';
import { FedbridgeError, messageOf, toFedbridgeError } from '../core/errors.js';
import { freePort } from '../core/net/free-port.js';
import { flagOf, formatDuration, parseJson, printable } from '../core/text.js';
import { showsCertificate } from './notices.js';
import type { Assignment, Failure, Notice, Registration, Report } from './notices.js';
import type { ClusterSettings } from './settings.js';

const RETRY_MS = 100;

/** Carries out one assignment. The signal aborts when the master takes it away. */
export type Work = (assignment: Assignment, signal: AbortSignal) => Promise<void>;

/** A rank above 0: it registers with its master, does what it is assigned, and registers again, until the job ends. */
export class Worker {
  constructor(
    private readonly settings: ClusterSettings,
    private readonly signal: AbortSignal,
  ) {}

  /** Resolves when the job is done. `isLeaving` keeps it from registering again. */
  async run(work: Work, isLeaving: () => boolean): Promise<void> {
    const { startTimeoutMs, master } = this.settings;
    let heardAtMs = performance.now();
    let fault = 'no answer yet';
    for (; !this.signal.aborted && !isLeaving(); await pause(RETRY_MS, this.signal)) {
      try {
        if (await this.register(work)) return;
        heardAtMs = performance.now();
      } catch (caught) {
        if (caught instanceof FedbridgeError) throw caught;
        fault = messageOf(caught);
      }
      if (performance.now() - heardAtMs < startTimeoutMs) continue;
      const waited = `Waited ${formatDuration(startTimeoutMs)} for rank 0 at ${formatAddress(master)} (${fault}).`;
      throw new FedbridgeError(
        'START_TIMEOUT',
        `${waited} Start it, check ${flagOf('masterAddr')}, or raise ${flagOf('startTimeoutMs')}.`,
      );
    }
  }

  /** With no failure, it asks for a checkpoint before leaving. The master may be gone, which is no further fault. */
  async report(failure?: Failure): Promise<void> {
    const report: Report = { rank: this.settings.rank, failure };
    await this.connect()
      .then(async (socket) => void (await this.post(socket, '/report', report).finally(() => socket.destroy())))
      .catch(() => {});
  }

  /** One registration. Resolves to whether the job is over. */
  private async register(work: Work): Promise<boolean> {
    const { rank, maxWorkers } = this.settings;
    const socket = await this.connect();
    const dismissal = new AbortController();
    const hangUp = (): void => void socket.destroy();
    let working: Promise<FedbridgeError | undefined> | undefined;
    let ending: Notice | undefined;
    this.signal.addEventListener('abort', hangUp);
    try {
      const host = socket.localAddress ?? '';
      const registration: Registration = {
        rank,
        maxWorkers,
        address: formatAddress({ host, port: await freePort(host) }),
      };
      for await (const notice of noticesIn(await this.post(socket, '/register', registration))) {
        if (notice.kind === 'ended') ending = notice;
        if (notice.kind === 'assigned') working ??= this.carryOut(() => work(notice, dismissal.signal), hangUp);
      }
    } finally {
      this.signal.removeEventListener('abort', hangUp);
      hangUp();
      dismissal.abort(new FedbridgeError('PEER_LOST', 'Rank 0 is regrouping the workers.'));
    }
    const error = await working;
    if (error) throw error;
    if (ending?.kind !== 'ended') return false;
    if (!ending.failure) return true;
    const { code, message } = ending.failure;
    // Losing rank 0 is an ordinary resume, so its workers wait for it.
    if (code === 'INTERRUPTED' || code === 'PEER_LOST') return false;
    throw new FedbridgeError(code, `Rank 0 ended the job: ${printable(message, 1000)}`);
  }

  /** Resolves to the error, if it is one that registering again cannot mend. */
  private async carryOut(work: () => Promise<void>, hangUp: () => void): Promise<FedbridgeError | undefined> {
    try {
      return void (await work());
    } catch (caught) {
      const error = toFedbridgeError(caught);
      const isOwn = error.code !== 'PEER_LOST';
      if (isOwn && !['INTERRUPTED', 'START_TIMEOUT'].includes(error.code))
        await this.report({ code: error.code, message: error.message });
      hangUp();
      return isOwn ? error : undefined;
    }
  }

  private async connect(): Promise<Socket> {
    const { master, tls, heartbeatTimeoutMs } = this.settings;
    const socket = tls ? connectTls({ ...master, ...tls, rejectUnauthorized: false }) : connectTcp(master);
    socket.on('error', () => {}).setTimeout(heartbeatTimeoutMs, () => socket.destroy(new Error('it timed out')));
    const giveUp = (): void => void socket.destroy(new Error('aborted'));
    this.signal.addEventListener('abort', giveUp);
    await once(socket, tls ? 'secureConnect' : 'connect').finally(() =>
      this.signal.removeEventListener('abort', giveUp),
    );
    if (!tls || showsCertificate(socket as TLSSocket, tls.cert)) return socket;
    socket.destroy();
    throw this.refusal("its certificate is not this party's own");
  }

  private async post(socket: Socket, path: string, body: object): Promise<IncomingMessage> {
    const headers = { authorization: `Bearer ${this.settings.token}` };
    const request = httpRequest({ method: 'POST', path, headers, createConnection: () => socket });
    const [reply] = (await once(request.end(JSON.stringify(body)), 'response')) as [IncomingMessage];
    request.on('error', () => {});
    if (reply.statusCode === 403) throw this.refusal(printable(await text(reply)));
    if (reply.statusCode !== 200) throw new Error(`it answered with status ${reply.statusCode}`);
    return reply;
  }

  private refusal(why: string): FedbridgeError {
    return new FedbridgeError('REFUSED', `Cannot join rank 0 at ${formatAddress(this.settings.master)}: ${why}.`);
  }
}

/** Ends when the reply does, however it does. */
async function* noticesIn(reply: IncomingMessage): AsyncIterable<Notice> {
  const lines = createInterface({ input: reply });
  reply.once('close', () => lines.close());
  try {
    for await (const line of lines) yield (parseJson(line) ?? { kind: 'pulse' }) as Notice;
  } catch {
    return;
  }
}
