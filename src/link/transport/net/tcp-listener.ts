import { createServer as createHttp2Server } from 'node:http2';
import { createServer as createTcpServer } from 'node:net';
import type { Server, Socket } from 'node:net';
import { createServer as createTlsServer } from 'node:tls';
import type { TLSSocket } from 'node:tls';
import { status } from '@grpc/grpc-js';
import type { Cancel } from '../../../core/clock.js';
import type { Address } from '../../../core/net/address.js';
import { listenOn } from '../../../core/net/listen.js';
import type { Logger } from '../../../core/logger.js';
import { flagOf } from '../../../core/text.js';
import { TLS_HANDSHAKE_BYTE } from './shared-port.js';
import type { ConnectionSource } from './shared-port.js';
import type { Tls } from './tls.js';

const MAX_UNTRUSTED = 64;
const MAX_TRUSTED = 256;
const UNTRUSTED_LIFETIME_MS = 10_000;
export const MAX_STREAMS_PER_CONNECTION = 16;
const MAX_REFUSALS_LOGGED_PER_MINUTE = 10;

/** Names a connection the way that gRPC's `getPeer` does. */
export const callerOf = (socket: Socket): string => `${socket.remoteAddress}:${socket.remotePort}`;

/** The listening socket. It checks TLS, and bounds what callers can hold until they have shown the token. */
export class TcpListener {
  lastRefusal?: string;
  private readonly server = createTcpServer({ noDelay: true }, (socket) => this.receive(socket));
  private readonly tlsServer?: Server;
  private readonly untrusted = new Map<string, Socket>();
  private readonly trusted = new Map<string, Socket>();
  private readonly logged = new Set<string>();
  private loggedSinceMs = 0;
  private leaveSharedPort?: Cancel;

  constructor(
    private readonly tls: Tls | undefined,
    private readonly logger: Logger,
    private readonly admit: (socket: Socket) => void,
  ) {
    if (!tls) return;
    // Certificates are checked after the handshake, so that a refused caller can be told why.
    const options = { ...tls.context, requestCert: true, rejectUnauthorized: false, ALPNProtocols: ['h2'] };
    this.tlsServer = createTlsServer(options, (socket) => this.receiveSecure(socket, tls));
  }

  async open(address: Address, sharedPort?: ConnectionSource): Promise<void> {
    this.leaveSharedPort = sharedPort?.((socket) => this.receive(socket));
    if (sharedPort) return;
    await listenOn(this.server, address, flagOf('listen'));
    this.server.on('error', (error) => this.logger.debug(`Could not accept a connection: ${error.message}`));
  }

  /** Returns the caller's TCP socket. */
  trust(caller: string): Socket | undefined {
    const socket = this.untrusted.get(caller);
    if (this.untrusted.delete(caller) && socket) addEvictingOldest(this.trusted, caller, socket, MAX_TRUSTED);
    return this.trusted.get(caller);
  }

  logRefusal(caller: string, why: string): void {
    if (performance.now() - this.loggedSinceMs > 60_000) {
      this.logged.clear();
      this.loggedSinceMs = performance.now();
    }
    const message = `Refused a caller from ${caller.replace(/^::ffff:|:\d+$/g, '')}: ${why}.`;
    this.lastRefusal = message;
    if (this.logged.has(message) || this.logged.size >= MAX_REFUSALS_LOGGED_PER_MINUTE) return;
    this.logged.add(message);
    this.logger.warn(message);
  }

  async close(): Promise<void> {
    this.leaveSharedPort?.();
    const closed = new Promise((resolve) => this.server.close(resolve));
    for (const socket of [...this.untrusted.values(), ...this.trusted.values()]) socket.destroy();
    await closed;
  }

  private receive(socket: Socket): void {
    const caller = callerOf(socket);
    addEvictingOldest(this.untrusted, caller, socket, MAX_UNTRUSTED);
    const expiry = setTimeout(() => this.untrusted.get(caller) === socket && socket.destroy(), UNTRUSTED_LIFETIME_MS);
    socket.on('error', () => {});
    socket.once('close', () => {
      clearTimeout(expiry);
      for (const sockets of [this.untrusted, this.trusted]) if (sockets.get(caller) === socket) sockets.delete(caller);
    });
    socket.once('readable', () => {
      const opening = socket.read() as Buffer | null;
      if (!opening) return void socket.destroy();
      socket.unshift(opening);
      this.route(socket, opening[0] === TLS_HANDSHAKE_BYTE);
    });
  }

  private route(socket: Socket, speaksTls: boolean): void {
    if (speaksTls && this.tlsServer) this.tlsServer.emit('connection', socket);
    else if (speaksTls) {
      this.logRefusal(callerOf(socket), `it uses TLS, and this party has no certificate (${flagOf('tlsCert')})`);
      socket.resume().end('This port does not use TLS.\n');
    } else if (this.tls) {
      this.logRefusal(callerOf(socket), 'it has no TLS certificate');
      refuseAllCalls(
        socket,
        `it uses TLS, and this party has no certificate. Give ${flagOf('tlsCert')}, ${flagOf('tlsKey')} and ${flagOf('tlsCa')}`,
      );
    } else this.admit(socket);
  }

  private receiveSecure(socket: TLSSocket, tls: Tls): void {
    socket.on('error', () => {});
    const fault = tls.faultOf(socket);
    if (!fault) return this.admit(socket);
    this.logRefusal(callerOf(socket), `its certificate ${fault}`);
    refuseAllCalls(socket, `it refused our certificate, which ${fault}`);
  }
}

/** Adds a socket, making room by dropping the oldest. */
function addEvictingOldest(sockets: Map<string, Socket>, caller: string, socket: Socket, limit: number): void {
  for (const [oldCaller, oldest] of sockets) {
    if (sockets.size < limit) break;
    sockets.delete(oldCaller);
    oldest.destroy();
  }
  sockets.set(caller, socket);
}

/** Answers every call on the socket with UNAUTHENTICATED and the reason. Our services never see them. */
function refuseAllCalls(socket: Socket, reason: string): void {
  const answer = {
    ':status': 200,
    'content-type': 'application/grpc',
    'grpc-status': status.UNAUTHENTICATED,
    'grpc-message': encodeURI(reason),
  };
  createHttp2Server({ settings: { maxConcurrentStreams: MAX_STREAMS_PER_CONNECTION } })
    .on('stream', (stream) => {
      stream.on('error', () => {}).resume();
      if (!stream.destroyed) stream.respond(answer, { endStream: true });
    })
    .emit('connection', socket);
}
