import type { IncomingHttpHeaders, ServerHttp2Session, ServerHttp2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import { Server as GrpcServer, ServerCredentials, status } from '@grpc/grpc-js';
import type { MethodDefinition, ServerDuplexStream, ServerUnaryCall, sendUnaryData } from '@grpc/grpc-js';
import type { Address } from '../../../core/net/address.js';
import type { Logger } from '../../../core/logger.js';
import { WINDOW_BYTES } from './connection.js';
import { TcpListener, MAX_STREAMS_PER_CONNECTION, callerOf } from '../net/tcp-listener.js';
import { http2ServerOf, limitNextCalls } from './grpc-internals.js';
import { GRPC_PREFIX_BYTES } from './protobuf.js';
import type { ConnectionSource } from '../net/shared-port.js';
import type { Tls } from '../net/tls.js';

/** A unary request is read before its token can be checked, so it must be small. This bounds gzip output too. */
const MAX_UNARY_BYTES = 2 ** 14;

interface StreamLimit {
  maxMessageBytes: number;
  onOversized?(headers: IncomingHttpHeaders): void;
}

/** The gRPC server of one party. */
export class Server {
  private readonly grpc = new GrpcServer({
    'grpc.enable_channelz': 0,
    'grpc.max_concurrent_streams': MAX_STREAMS_PER_CONNECTION,
  });
  private readonly listener: TcpListener;
  /** The connections that still have HTTP/2's small default windows. */
  private readonly narrow = new Map<string, ServerHttp2Session>();
  private readonly streamLimits = new Map<string | undefined, StreamLimit>();

  constructor(tls: Tls | undefined, logger: Logger) {
    const injector = this.grpc.createConnectionInjector(ServerCredentials.createInsecure());
    this.listener = new TcpListener(tls, logger, (socket) => injector.injectConnection(socket));
    http2ServerOf(this.grpc)
      .on('session', (session) => {
        const caller = callerOf(session.socket);
        this.narrow.set(caller, session);
        session.once('close', () => this.narrow.get(caller) === session && this.narrow.delete(caller));
      })
      .prependListener('stream', (stream, headers) => this.limit(stream, headers));
  }

  serveUnary<Request, Response>(
    method: MethodDefinition<Request, Response>,
    answer: (call: ServerUnaryCall<Request, Response>) => Response | Promise<Response>,
  ): void {
    const handle = (call: ServerUnaryCall<Request, Response>, reply: sendUnaryData<Response>): void =>
      void new Promise<Response>((resolve) => resolve(answer(call))).then(
        (response) => reply(null, response),
        () => reply({ code: status.UNAVAILABLE, details: 'Try again.' }),
      );
    this.grpc.addService({ method }, { method: handle });
  }

  /** The handler must not read from a caller that it has not trusted. */
  serveStream<Request, Response>(
    method: MethodDefinition<Request, Response>,
    limit: StreamLimit,
    handle: (call: ServerDuplexStream<Request, Response>) => void,
  ): void {
    this.streamLimits.set(method.path, limit);
    this.grpc.addService({ method }, { method: handle });
  }

  listen(address: Address, sharedPort?: ConnectionSource): Promise<void> {
    return this.listener.open(address, sharedPort);
  }

  /** Lifts the limits on a caller that has shown the token. Returns its socket, unless it has gone. */
  trust(caller: string): Socket | undefined {
    const session = this.narrow.get(caller);
    if (this.narrow.delete(caller) && session && !session.destroyed) {
      session.settings({ initialWindowSize: WINDOW_BYTES });
      session.setLocalWindowSize(WINDOW_BYTES);
    }
    return this.listener.trust(caller);
  }

  get lastRefusal(): string | undefined {
    return this.listener.lastRefusal;
  }

  logRefusal(caller: string, why: string): void {
    this.listener.logRefusal(caller, why);
  }

  async close(): Promise<void> {
    await this.listener.close();
    this.grpc.forceShutdown();
  }

  private limit(stream: ServerHttp2Stream, headers: IncomingHttpHeaders): void {
    const limit = this.streamLimits.get(headers[':path']);
    limitNextCalls(this.grpc, limit?.maxMessageBytes ?? MAX_UNARY_BYTES);
    if (!limit) return allowOneMessage(stream);
    if (!limit.onOversized) return;
    // grpc-js refuses an oversized message without telling the handler.
    const look = (): void => {
      const code = stream.sentTrailers?.['grpc-status'] ?? stream.sentHeaders?.['grpc-status'];
      if (Number(code) === Number(status.RESOURCE_EXHAUSTED)) limit.onOversized?.(headers);
    };
    stream.once('finish', () => setImmediate(look));
  }
}

/**
 * Ends a unary call that goes on past its one message, before grpc-js sees the rest. It would start to inflate every
 * message in a chunk at once, so a few kilobytes of empty ones from an unknown caller would take megabytes.
 */
function allowOneMessage(stream: ServerHttp2Stream): void {
  const prefix = Buffer.alloc(GRPC_PREFIX_BYTES);
  let seenBytes = 0;
  stream.prependListener('data', (chunk: Buffer) => {
    if (seenBytes < GRPC_PREFIX_BYTES) chunk.copy(prefix, seenBytes);
    seenBytes += chunk.length;
    if (seenBytes > GRPC_PREFIX_BYTES + prefix.readUInt32BE(1)) stream.destroy();
  });
}
