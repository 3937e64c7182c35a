// The calling side of gRPC; server.ts is the answering side. We open the sockets ourselves and run grpc-js on them, so
// that we can count their bytes, explain their failures and drop them at once.
import { once } from 'node:events';
import { connect as connectTcp, isIP } from 'node:net';
import type { Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { Client, Metadata, credentials, status } from '@grpc/grpc-js';
import type { ClientDuplexStream, MethodDefinition, ServiceError } from '@grpc/grpc-js';
import { CHUNK_BYTES } from '../../channel/frame.js';
import { messageOf, systemCodeOf } from '../../../core/errors.js';
import { printable } from '../../../core/text.js';
import { runOnSocket } from './grpc-internals.js';
import type { Transport } from './grpc-internals.js';
import { sharedLookup } from '../net/lookup.js';
import type { Route } from '../net/route.js';
import { askForJob, jobLabel } from '../net/shared-port.js';
import type { Tls } from '../net/tls.js';

/** Enough to fill 3 Gbit/s at a round trip of 40 ms. */
export const WINDOW_BYTES = 2 ** 24;
/** A chunk, and the heads of as many parts as a frame may hold. */
export const MAX_FRAME_BYTES = CHUNK_BYTES + 2 ** 19;

const CLIENT_OPTIONS = {
  'grpc.enable_channelz': 0,
  'grpc.enable_retries': 0,
  'grpc.enable_http_proxy': 0,
  'grpc.use_local_subchannel_pool': 1,
  'grpc.max_receive_message_length': MAX_FRAME_BYTES,
  'grpc-node.flow_control_window': WINDOW_BYTES,
};

export const TIMED_OUT = 'it timed out: a firewall may be dropping the packets';

/** Why the peer could not be reached, in an operator's words. */
export class DialError extends Error {
  constructor(
    message: string,
    /** Trying again cannot help. */
    readonly isFinal = false,
  ) {
    super(message);
  }
}

const SOCKET_FAULTS: Record<string, string> = {
  ECONNREFUSED: 'the connection was refused, so nothing is listening there',
  ENOTFOUND: 'the host name was not found',
  EAI_AGAIN: 'the host name could not be looked up',
  EHOSTUNREACH: 'there is no route to the host',
  ENETUNREACH: 'there is no route to the network',
  ECONNRESET: 'it hung up without an answer',
};

export function toDialError(caught: unknown): DialError {
  if (caught instanceof DialError) return caught;
  const code = systemCodeOf(caught) ?? '';
  if (code === 'ERR_SSL_WRONG_VERSION_NUMBER' || code === 'ERR_SSL_PACKET_LENGTH_TOO_LONG') {
    return new DialError('it does not use TLS, and this party does. Give both parties certificates, or neither', true);
  }
  if (code.startsWith('ERR_SSL')) return new DialError(`TLS failed; it may have refused our certificate (${code})`);
  const { code: grpcCode, details = messageOf(caught) } = caught as Partial<ServiceError>;
  const httpStatus = /HTTP status code (\d+)/.exec(details)?.[1];
  if (httpStatus)
    return new DialError(`it answered HTTP ${httpStatus}, not gRPC. If it is a proxy, check what is behind it`);
  if (grpcCode === status.UNAUTHENTICATED) return new DialError(printable(details), true);
  if (grpcCode === status.UNIMPLEMENTED)
    return new DialError('it speaks gRPC, but is neither fedbridge nor Fedlearner');
  if (grpcCode === status.DEADLINE_EXCEEDED) return new DialError('the call timed out');
  return new DialError(SOCKET_FAULTS[code] ?? printable(details, 200));
}

/** One HTTP/2 connection to the peer. It is never reopened: whoever needs another dials again. */
export class Connection {
  private constructor(
    readonly socket: Socket,
    readonly transport: Transport,
    private readonly client: Client,
    private readonly route: Route,
  ) {}

  /** Rejects with a DialError. The signal ends only the attempt, not a connection that was made. */
  static async open(route: Route, tls: Tls | undefined, signal: AbortSignal): Promise<Connection> {
    const socket = openSocket(route, tls);
    const giveUp = (): void => void socket.destroy(new DialError(TIMED_OUT));
    signal.addEventListener('abort', giveUp);
    let socketError: unknown;
    socket.on('error', (error) => (socketError = error));
    let client: Client | undefined;
    try {
      await once(socket, tls ? 'secureConnect' : 'connect');
      if (!tls) refuseSelfConnection(socket);
      if (!tls && route.jobId && !(await askForJob(socket, route.jobId))) throw hungUp();
      const fault = tls?.faultOf(socket as ReturnType<typeof connectTls>);
      if (fault) throw new DialError(`its certificate ${fault}`, true);
      // The target is never dialled, since the client is given our socket.
      const options = { ...CLIENT_OPTIONS, 'grpc.default_authority': route.authority };
      client = new Client('ipv4:127.0.0.1:1', credentials.createInsecure(), options);
      const transport = await runOnSocket(client, socket).catch(() => {
        if (socketError instanceof DialError || socket.bytesRead === 0) throw toDialError(socketError ?? hungUp());
        throw new DialError(`it answered, but not in gRPC${tls ? '' : ', or it may need TLS'}`);
      });
      return new Connection(socket, transport, client, route);
    } catch (caught) {
      client?.close();
      socket.destroy();
      throw toDialError(caught);
    } finally {
      signal.removeEventListener('abort', giveUp);
    }
  }

  call<Request, Response>(
    method: MethodDefinition<Request, Response>,
    request: Request,
    timeoutMs: number,
    headers: Record<string, string> = {},
  ): Promise<Response> {
    const { path, requestSerialize, responseDeserialize } = method;
    const options = { deadline: Date.now() + timeoutMs };
    return new Promise((resolve, reject) => {
      const settle = (error: Error | null, response?: Response): void =>
        error ? reject(toDialError(error)) : resolve(response as Response);
      this.client.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        this.metadata(headers),
        options,
        settle,
      );
    });
  }

  stream<Request, Response>(
    { path, requestSerialize, responseDeserialize }: MethodDefinition<Request, Response>,
    headers: Record<string, string | Buffer>,
  ): ClientDuplexStream<Request, Response> {
    const stream = this.client.makeBidiStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      this.metadata(headers),
    );
    // Its 'status' event tells the same.
    return stream.on('error', () => {});
  }

  destroy(): void {
    this.socket.destroy();
    this.client.close();
  }

  private metadata(headers: Record<string, string | Buffer>): Metadata {
    const metadata = new Metadata();
    for (const [key, value] of Object.entries({ ...this.route.headers, ...headers })) metadata.set(key, value);
    return metadata;
  }
}

/**
 * Dialling a local port in the ephemeral range, as the default ports are, now and then connects the socket to itself.
 * An orderly close would then keep the peer from listening there for a minute.
 */
function refuseSelfConnection(socket: Socket): void {
  if (socket.localPort !== socket.remotePort || socket.localAddress !== socket.remoteAddress) return;
  socket.resetAndDestroy();
  throw new DialError(SOCKET_FAULTS.ECONNREFUSED);
}

const hungUp = (): DialError => new DialError(SOCKET_FAULTS.ECONNRESET);

function openSocket({ address, jobId }: Route, tls: Tls | undefined): Socket {
  const target = { ...address, lookup: sharedLookup };
  if (!tls) return connectTcp({ ...target, noDelay: true });
  const servername = tls.peerName && !isIP(tls.peerName) ? tls.peerName : undefined;
  // `Tls.faultOf` checks the certificate before a byte is sent, and can say what is wrong with it.
  const leaveToUs = { rejectUnauthorized: false, checkServerIdentity: () => undefined };
  const ALPNProtocols = jobId ? ['h2', jobLabel(jobId)] : ['h2'];
  return connectTls({ ...target, ...tls.context, ...leaveToUs, servername, ALPNProtocols }).setNoDelay();
}
