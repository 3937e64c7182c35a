// The leader's HTTP server: its sockets, TLS and draining. routes.ts decides on the replies, and openapi.ts describes them.
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { createSecureContext } from 'node:tls';
import { invalidArgument, messageOf } from '../../../core/errors.js';
import type { Logger } from '../../../core/logger.js';
import { formatAddress, isLoopback, parseAddress } from '../../../core/net/address.js';
import type { Address } from '../../../core/net/address.js';
import { listenOn } from '../../../core/net/listen.js';
import type { Stats } from '../../../core/stats.js';
import { escapeControls } from '../../../core/text.js';
import type { Reply, Routes } from './routes.js';

const DEFAULT_PORT = '8080';
const MAX_CONNECTIONS = 2048;
const REQUEST_TIMEOUT_MS = 10_000;
/** A client may be about to use an idle connection. Closing it at once would reset that request. */
const IDLE_GRACE_MS = 1000;
const DRAIN_LIMIT_MS = 15_000;
const MAX_ACCEPTING_TURNS = 512;
/** Probes would drown the figures of the requests that matter. */
const UNCOUNTED_PATHS = ['/healthz', '/openapi.json'];

export interface HttpSettings {
  http?: string;
  httpToken?: string;
  httpCert?: string;
  httpKey?: string;
}

export function httpAddress({ http: given = DEFAULT_PORT, httpToken, httpCert, httpKey }: HttpSettings): Address {
  if ((httpCert === undefined) !== (httpKey === undefined))
    throw invalidArgument('HTTPS needs both --http-cert and --http-key.');
  const address = parseAddress(given, '--http', '127.0.0.1');
  if (isLoopback(address.host) || httpToken) return address;
  throw invalidArgument(
    `--http ${given} is open to other machines, so it needs a bearer token: --http-token-file or FEDBRIDGE_HTTP_TOKEN.`,
  );
}

function readCertificate({ httpCert = '', httpKey = '' }: HttpSettings): { cert: Buffer; key: Buffer } {
  try {
    const pair = { cert: readFileSync(httpCert), key: readFileSync(httpKey) };
    if (pair.cert.length === 0 || pair.key.length === 0) throw new Error('one of them is empty');
    createSecureContext(pair);
    return pair;
  } catch (cause) {
    throw invalidArgument(
      `Cannot use --http-cert and --http-key, which must be a PEM pair: ${messageOf(cause)}`,
      cause,
    );
  }
}

/** A server that does not listen yet, with limits on what its callers can hold. */
export function createHttpServer(settings: HttpSettings): http.Server {
  const options = {
    requestTimeout: REQUEST_TIMEOUT_MS,
    headersTimeout: REQUEST_TIMEOUT_MS,
    connectionsCheckingInterval: 1000,
    noDelay: true,
  };
  const server =
    settings.httpCert === undefined
      ? http.createServer(options)
      : https.createServer({ ...options, ...readCertificate(settings), handshakeTimeout: REQUEST_TIMEOUT_MS });
  server.maxConnections = MAX_CONNECTIONS;
  return server;
}

export function httpUrl(settings: HttpSettings): string {
  return `${settings.httpCert === undefined ? 'http' : 'https'}://${formatAddress(httpAddress(settings))}`;
}

export class HttpServer {
  private readonly server: http.Server;
  private readonly sockets = new Set<net.Socket>();
  private acceptedCount = 0;
  private draining?: Promise<void>;

  private constructor(
    private readonly settings: HttpSettings,
    private readonly routes: Routes,
    private readonly stats: Stats,
  ) {
    this.server = createHttpServer(settings);
    this.server.on('request', (request, response) => this.answer(request, response));
    this.server.on('connection', (socket: net.Socket) => {
      this.acceptedCount++;
      this.sockets.add(socket.once('close', () => this.sockets.delete(socket)));
    });
  }

  static async listen(settings: HttpSettings, routes: Routes, stats: Stats): Promise<HttpServer> {
    const server = new HttpServer(settings, routes, stats);
    await listenOn(server.server, httpAddress(settings), '--http');
    return server;
  }

  get url(): string {
    return httpUrl(this.settings);
  }

  renewCertificate(logger: Logger): void {
    try {
      if (this.server instanceof https.Server) this.server.setSecureContext(readCertificate(this.settings));
    } catch (caught) {
      logger.error(`The old certificate stays in use. ${messageOf(caught)}`);
    }
  }

  /** Takes no new connection, and answers every request on those that it has, telling each client to close. */
  drain(): Promise<void> {
    return (this.draining ??= this.closeGently());
  }

  private async closeGently(): Promise<void> {
    const { server } = this;
    // Closing the listener resets the connections that the system has made and we have not yet accepted.
    for (let turn = 0, seenCount = -1; seenCount < this.acceptedCount && turn < MAX_ACCEPTING_TURNS; turn++) {
      seenCount = this.acceptedCount;
      await nextTurn();
      await nextTurn();
    }
    const idleTimer = setInterval(() => server.closeIdleConnections(), IDLE_GRACE_MS);
    const limitTimer = setTimeout(() => this.sockets.forEach((socket) => socket.destroy()), DRAIN_LIMIT_MS);
    // The `close` of an HTTP server would also close the idle connections at once.
    await new Promise((resolve) => net.Server.prototype.close.call(server, resolve));
    clearInterval(idleTimer);
    clearTimeout(limitTimer);
    server.close();
  }

  private answer(request: http.IncomingMessage, response: http.ServerResponse): void {
    const sinceMs = performance.now();
    const path = request.url?.split('?')[0] ?? '';
    const reply = ([status, body, headers]: Reply): void => {
      const text = `${escapeControls(JSON.stringify(body))}\n`;
      if (this.draining) response.setHeader('connection', 'close');
      const length = Buffer.byteLength(text);
      response
        .writeHead(status, { 'content-type': 'application/json', 'content-length': length, ...headers })
        .end(text);
      if (UNCOUNTED_PATHS.includes(path)) return;
      this.stats.record('serve.requests', 1, String(status));
      this.stats.record('serve.latency', performance.now() - sinceMs);
    };
    this.routes(request, path, this.draining !== undefined).then(reply, () => response.destroy());
  }
}
