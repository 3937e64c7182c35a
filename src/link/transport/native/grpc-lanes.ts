import type { Http2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { Metadata } from '@grpc/grpc-js';
import type { ServerDuplexStream, StatusObject } from '@grpc/grpc-js';
import { CODES } from '../../channel/control.js';
import { tokensMatch } from '../../../core/net/token.js';
import type { Hello, Refusal } from '../../channel/identity.js';
import type { Direction } from '../../channel/lanes.js';
import { systemClock } from '../../../core/clock.js';
import { toFedbridgeError } from '../../../core/errors.js';
import { DialError, MAX_FRAME_BYTES, toDialError } from '../grpc/connection.js';
import type { Connection } from '../grpc/connection.js';
import type { Dialler } from '../grpc/dialler.js';
import { decodeFrame, encodeFrame } from './frame-codec.js';
import { PeerAdmission } from './peer-admission.js';
import {
  ANSWER_HEADER,
  CALL_HEADER,
  answerIn,
  callIn,
  explain,
  fromWire,
  refusalIn,
  refusing,
  toWire,
} from './greeting.js';
import { takeAcceptedStream, takeNextStream } from '../grpc/grpc-internals.js';
import { MessageReader, writeMessage } from '../grpc/message-stream.js';
import { METHODS } from '../grpc/methods.js';
import type { CallRequest, CallResponse } from '../grpc/methods.js';
import type { Server } from '../grpc/server.js';
import type { Lane, SessionDriver } from './session-driver.js';
import type { LinkSettings } from '../net/settings.js';

/** grpc-js begins and ends the call, and the frames go straight onto its stream. */
interface OpenCall {
  call: Writable;
  stream: Http2Stream;
  socket: Socket;
}

/** Supplies a session with lanes: gRPC streams that we dial, and those that we accept. */
export class GrpcLanes {
  private readonly peerAdmission: PeerAdmission;

  constructor(
    private readonly settings: LinkSettings,
    private readonly hello: Hello,
    private readonly driver: SessionDriver,
    private readonly onRefused: (refusal: Refusal) => void,
  ) {
    this.peerAdmission = new PeerAdmission(hello, driver, settings.restartRules);
  }

  serve(server: Server): void {
    const limit = { maxMessageBytes: MAX_FRAME_BYTES };
    server.serveStream(METHODS.push, limit, (call) => this.accept(server, call, 'in'));
    server.serveStream(METHODS.pull, limit, (call) => this.accept(server, call, 'out'));
  }

  /** A dialler keeps a lane each way, so the link works whenever either party can reach the other. */
  dial(dialler: Dialler): void {
    for (const direction of ['out', 'in'] as const) {
      void dialler.keepTrying((connection) => this.runDialledLane(connection, direction));
    }
  }

  /** Answers a CONNECT that has a hello. Only a restart of the peer changes anything. */
  answer(request: CallRequest | undefined, log: (why: string) => void): CallResponse {
    const refusal = this.refusalFor(request);
    const why = refusal && explain(refusal, this.settings);
    if (why) log(why);
    return refusal ? refusing(refusal) : { code: CODES.OK, hello: toWire(this.hello) };
  }

  private refusalFor(request: CallRequest | undefined): Refusal | undefined {
    if (!request || !tokensMatch(this.settings.token, request.token)) return 'WRONG_TOKEN';
    const caller = fromWire(request.hello);
    return caller ? this.peerAdmission.checkCaller(caller, request.peerIdentifier) : 'NO_COMMON_VERSION';
  }

  private accept(server: Server, call: ServerDuplexStream<Buffer, Buffer>, direction: Direction): void {
    const caller = call.getPeer();
    const request = callIn(call.metadata);
    const answer = this.answer(request, (why) => server.logRefusal(caller, why));
    const metadata = new Metadata();
    metadata.set(ANSWER_HEADER, METHODS.call.responseSerialize(answer));
    call.sendMetadata(metadata);
    const peer = fromWire(request?.hello);
    const socket = answer.code === CODES.OK ? server.trust(caller) : undefined;
    if (!peer || !socket) return void call.end();

    const stream = takeAcceptedStream(call);
    const close = this.attach({ call, stream, socket }, { direction, origin: 'accepted' }, peer);
    socket.once('close', close);
    // Once we have ended the stream, the caller hangs up when it has read everything; hanging up first could lose that.
    const closeUnlessEnded = (): void => void (call.writableEnded || close());
    call.on('cancelled', closeUnlessEnded);
    stream.on('end', () => call.end());
  }

  /** Resolves when the lane has closed. */
  private runDialledLane(connection: Connection, direction: Direction): Promise<boolean> {
    const { token } = this.settings;
    const peerIdentifier = this.driver.settledPeer?.identifier;
    const request = {
      type: 'CONNECT',
      token,
      identifier: this.hello.identifier,
      peerIdentifier,
      hello: toWire(this.hello),
    };
    const method = direction === 'out' ? METHODS.push : METHODS.pull;
    let stream: Http2Stream;
    takeNextStream(connection.transport, (taken) => (stream = taken));
    const call = connection.stream(method, { [CALL_HEADER]: METHODS.call.requestSerialize(request) });
    return new Promise((resolve, reject) => {
      const cancelTimeout = systemClock.after(this.driver.silenceLimitMs, () => connection.destroy());
      let close: (() => void) | undefined;
      call.once('metadata', (metadata: Metadata) => {
        cancelTimeout();
        const peer = this.peerIn(answerIn(metadata));
        if (!peer) return reject(new DialError('it is not ready for this party'));
        close = this.attach({ call, stream, socket: connection.socket }, { direction, origin: 'dialled' }, peer);
      });
      call.once('status', (status: StatusObject) => {
        cancelTimeout();
        if (!close) return reject(toDialError(status));
        // Frames that came before the status are still on their way to us.
        setImmediate(() => {
          close?.();
          resolve(false);
        });
      });
    });
  }

  private peerIn(answer: CallResponse | undefined): Hello | undefined {
    const peer = fromWire(answer?.hello);
    const refusal = (answer && refusalIn(answer)) ?? (peer && this.peerAdmission.checkCallee(peer));
    if (!refusal) return peer;
    this.peerAdmission.handleRefusal(refusal);
    this.onRefused(refusal);
    return undefined;
  }

  /** Returns a function to call when the stream has closed. */
  private attach(
    { call, stream, socket }: OpenCall,
    place: Pick<Lane, 'direction' | 'origin'>,
    peer: Hello,
  ): () => void {
    const isOpen = (): boolean => !call.writableEnded && stream.writable;
    const lane: Lane = {
      ...place,
      canWrite: () => isOpen() && !stream.writableNeedDrain,
      bytesRead: () => socket.bytesRead,
      write: (frame) => void (isOpen() && writeMessage(stream, encodeFrame(frame))),
      end: () => void call.end(),
      destroy: () => void socket.destroy(),
    };
    const events = this.driver.attach(lane, peer);
    const reader = new MessageReader(MAX_FRAME_BYTES, (bytes) => events.onFrame(() => decodeFrame(bytes)));
    const read = (chunk: Buffer): void => {
      try {
        reader.push(chunk);
      } catch (caught) {
        // Dropping only the lane would have the frame sent again for ever.
        stream.off('data', read).resume();
        this.driver.fail(toFedbridgeError(caught));
      }
    };
    stream.on('data', read).resume();
    stream.on('drain', () => events.onWritable());
    call.on('error', () => {});
    return () => events.onClosed();
  }
}
