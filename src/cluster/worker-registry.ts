import { createServer as createHttpServer } from 'node:http';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import type { TLSSocket } from 'node:tls';
import { formatAddress, isLoopback } from '../core/net/address.js';
import { pause } from '../core/clock.js';
import { FedbridgeError, hasCode } from '../core/errors.js';
import { freePort } from '../core/net/free-port.js';
import { bearerOf, readBody } from '../core/net/http.js';
import { ANY_HOST, listenOn } from '../core/net/listen.js';
import { flagOf, parseJson, printable } from '../core/text.js';
import { tokensMatch } from '../core/net/token.js';
import { MAX_WORKERS } from '../options/workers.js';
import { MAX_NOTICE_BYTES, showsCertificate } from './notices.js';
import type { Assignment, Member, Notice, Registration, Report } from './notices.js';
import type { ClusterSettings } from './settings.js';

/** How long the master stays after the end, for workers that have not been told yet. */
const LINGER_MS = 3000;
const REQUEST_TIMEOUT_MS = 5000;

interface RegisteredWorker extends Member {
  reply: ServerResponse;
  /** Set once the worker has been given work. */
  onGone?: (error: FedbridgeError) => void;
  isLeaving?: boolean;
}

/** Rank 0's register of its party's workers. A worker is present for as long as its reply is open. */
export class WorkerRegistry {
  /** Reported by a worker. It ends the party's job. */
  failure?: FedbridgeError;
  private readonly server: Server;
  private readonly present = new Map<number, RegisteredWorker>();
  /** The ranks that are expected or have been seen, and do not know of the end. */
  private readonly untold: Set<number>;
  private pulse?: NodeJS.Timeout;
  private ending?: Notice;

  private constructor(readonly settings: ClusterSettings) {
    const { tls, workers } = settings;
    this.untold = new Set(Array.from({ length: workers - 1 }, (_, at) => at + 1));
    const options = {
      requestTimeout: REQUEST_TIMEOUT_MS,
      headersTimeout: REQUEST_TIMEOUT_MS,
      connectionsCheckingInterval: 1000,
    };
    const handle = (request: IncomingMessage, reply: ServerResponse): void =>
      void this.handle(request, reply).catch(() => reply.destroy());
    this.server = tls
      ? createHttpsServer(
          { ...options, ...tls, requestCert: true, rejectUnauthorized: false, handshakeTimeout: REQUEST_TIMEOUT_MS },
          handle,
        )
      : createHttpServer(options, handle);
    this.server.maxConnections = 2 * MAX_WORKERS;
  }

  static async open(settings: ClusterSettings): Promise<WorkerRegistry> {
    const registry = new WorkerRegistry(settings);
    await listenOn(registry.server, { host: registry.listenHost, port: settings.master.port }, flagOf('masterAddr'));
    registry.pulse = setInterval(
      () => registry.present.forEach(({ reply }) => tell(reply, { kind: 'pulse' })),
      settings.heartbeatTimeoutMs / 6,
    );
    return registry;
  }

  /** The ranks that are present and have no work, in order. */
  get waiting(): number[] {
    return [...this.present.values()].flatMap(({ rank, onGone }) => (onGone ? [] : [rank])).sort((a, b) => a - b);
  }

  /** Whether a worker that has work has been asked to stop. */
  get hasLeaver(): boolean {
    return [...this.present.values()].some(({ isLeaving }) => isLeaving);
  }

  /** A free address at which the workers can reach the master. */
  async newAddress(): Promise<string> {
    const { host } = this.settings.master;
    return formatAddress({ host, port: await freePort(isLoopback(host) ? host : undefined) });
  }

  memberOf(rank: number): Member | undefined {
    const worker = this.present.get(rank);
    return worker && { rank, address: worker.address };
  }

  /** `onGone` is called if the worker leaves or fails before it is dismissed. */
  assign(rank: number, assignment: Assignment, onGone: (error: FedbridgeError) => void): void {
    const worker = this.present.get(rank);
    if (!worker) return onGone(lost(rank));
    worker.onGone = onGone;
    tell(worker.reply, { kind: 'assigned', ...assignment });
  }

  /** Takes a worker's work away. It then registers anew. */
  dismiss(rank: number): void {
    const worker = this.present.get(rank);
    if (!worker?.onGone) return;
    this.present.delete(rank);
    worker.reply.end();
  }

  dismissAll(): void {
    for (const rank of [...this.present.keys()]) this.dismiss(rank);
  }

  /** Tells every worker how the job ended, also those that come in the next few seconds. */
  async close(error?: FedbridgeError): Promise<void> {
    this.ending = { kind: 'ended', failure: error && { code: error.code, message: error.message } };
    for (const worker of this.present.values()) this.tellOfEnd(worker);
    this.present.clear();
    // After these the workers wait for a new master, told or not.
    const untilMs = performance.now() + (hasCode(error, 'INTERRUPTED', 'PEER_LOST') ? 0 : LINGER_MS);
    do await pause(20);
    while (this.untold.size > 0 && performance.now() < untilMs);
    clearInterval(this.pulse);
    this.server.close();
    this.server.closeAllConnections();
  }

  private get listenHost(): string {
    const { host } = this.settings.master;
    return isLoopback(host) ? host : ANY_HOST;
  }

  private async handle(request: IncomingMessage, reply: ServerResponse): Promise<void> {
    const { token, tls, maxWorkers } = this.settings;
    const refuse = (why: string): void => void reply.writeHead(403, { connection: 'close' }).end(why);
    if (tls && !showsCertificate(request.socket as TLSSocket, tls.cert))
      return refuse("its certificate is not this party's own");
    if (!tokensMatch(token, bearerOf(request)))
      return refuse(`the cluster tokens differ. Check ${flagOf('clusterTokenFile')}`);
    const body = parseJson((await readBody(request, MAX_NOTICE_BYTES)) ?? '') as Registration & Report;
    if (request.url === '/report') {
      this.handleReport(body);
      return void reply.end();
    }
    if (body.maxWorkers !== maxWorkers)
      return refuse(`it has ${maxWorkers} workers, and this one ${body.maxWorkers}. Check ${flagOf('workers')}`);
    if (!Number.isInteger(body.rank) || body.rank < 1 || body.rank >= maxWorkers)
      return refuse('the rank is out of range');
    this.register({ rank: body.rank, address: String(body.address), reply });
  }

  /** A rank's latest registration stands, so repeating one is harmless. */
  private register(worker: RegisteredWorker): void {
    if (this.ending) return this.tellOfEnd(worker);
    this.untold.add(worker.rank);
    const earlier = this.present.get(worker.rank);
    if (earlier) this.remove(earlier, lost(worker.rank));
    this.present.set(worker.rank, worker);
    worker.reply.once('close', () => this.remove(worker, lost(worker.rank)));
    tell(worker.reply, { kind: 'pulse' });
  }

  private handleReport({ rank, failure }: Report): void {
    const worker = this.present.get(rank);
    if (worker?.onGone) worker.isLeaving = true;
    if (!failure) return;
    this.untold.delete(rank);
    this.failure ??= new FedbridgeError(failure.code, `Worker ${rank} failed: ${printable(failure.message, 1000)}`);
    if (worker) this.remove(worker, this.failure);
  }

  private remove(worker: RegisteredWorker, error: FedbridgeError): void {
    if (this.present.get(worker.rank) !== worker) return;
    this.present.delete(worker.rank);
    worker.reply.destroy();
    worker.onGone?.(error);
  }

  private tellOfEnd({ rank, reply }: RegisteredWorker): void {
    this.untold.delete(rank);
    reply.end(`${JSON.stringify(this.ending)}\n`);
  }
}

const lost = (rank: number): FedbridgeError => new FedbridgeError('PEER_LOST', `Lost worker ${rank} of this party.`);

function tell(reply: ServerResponse, notice: Notice): void {
  if (!reply.writableNeedDrain) reply.write(`${JSON.stringify(notice)}\n`);
}
