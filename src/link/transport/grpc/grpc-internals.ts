// Every use of a private member of @grpc/grpc-js. Its version is pinned, and tests check the effect of each.
import type { Http2Server, Http2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { TLSSocket } from 'node:tls';
import type { Client, Server } from '@grpc/grpc-js';

/** grpc-js's side of one HTTP/2 connection that we dialled. */
export interface Transport {
  createCall(...parts: unknown[]): { http2Stream: Http2Stream };
}

interface Connector {
  connect(address: unknown, secureConnector: unknown, options: unknown): Promise<Transport>;
  createSession(stream: { socket: Socket; secure: boolean }, address: unknown, options: unknown): Promise<Transport>;
}

interface ChannelInternals {
  internalChannel: { subchannelPool: { getOrCreateSubchannel(...parts: unknown[]): { connector: Connector } } };
}

/**
 * Runs a client that has a subchannel pool of its own on a socket of ours, and resolves once HTTP/2 is up.
 * Owning the socket lets us count its bytes, name what is wrong with it, and give up on it at once.
 */
export function runOnSocket(client: Client, socket: Socket): Promise<Transport> {
  const channel = client.getChannel();
  const pool = (channel as unknown as ChannelInternals).internalChannel.subchannelPool;
  const getOrCreate = pool.getOrCreateSubchannel.bind(pool);
  return new Promise((resolve) => {
    let session: Promise<Transport> | undefined;
    pool.getOrCreateSubchannel = (...parts) => {
      const subchannel = getOrCreate(...parts);
      subchannel.connector.connect = (address, _secureConnector, options) => {
        if (session) return Promise.reject(new Error('The connection has ended.'));
        session = subchannel.connector.createSession({ socket, secure: socket instanceof TLSSocket }, address, options);
        resolve(session);
        return session;
      };
      return subchannel;
    };
    channel.getConnectivityState(true);
  });
}

/** grpc-js still handles the call's metadata, status and end. The caller reads and writes its messages. */
function takeMessages(stream: Http2Stream): Http2Stream {
  return stream.removeAllListeners('data').pause();
}

/** The paused stream of a call that nobody has read from. */
export function takeAcceptedStream(call: object): Http2Stream {
  return takeMessages((call as { call: { stream: Http2Stream } }).call.stream);
}

/** Hands over the paused stream of the next call, before any byte of its answer can arrive. */
export function takeNextStream(transport: Transport, take: (stream: Http2Stream) => void): void {
  shareNextStream(transport, (stream) => take(takeMessages(stream)));
}

/** Hands over the stream of the next call for writing. grpc-js still reads the answers, and ends it. */
export function shareNextStream(transport: Transport, share: (stream: Http2Stream) => void): void {
  const createCall = transport.createCall.bind(transport);
  transport.createCall = (...parts) => {
    transport.createCall = createCall;
    const call = createCall(...parts);
    share(call.http2Stream);
    return call;
  };
}

/** The HTTP/2 server behind a connection injector. grpc-js offers no way to widen a server's windows. */
export function http2ServerOf(server: Server): Http2Server {
  return [...(server as unknown as { http2Servers: Map<Http2Server, unknown> }).http2Servers.keys()][0];
}

/** Sets the size limit of the calls that begin from now on, so that it can differ by method. */
export function limitNextCalls(server: Server, maxMessageBytes: number): void {
  (server as unknown as { options: Record<string, number> }).options['grpc.max_receive_message_length'] =
    maxMessageBytes;
}

/** A paused call reads 16 messages ahead, of any size. This makes it one. */
export function readOneAhead(call: Readable): void {
  (call as unknown as { _readableState: { highWaterMark: number } })._readableState.highWaterMark = 1;
}
