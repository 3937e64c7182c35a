// A Fedlearner worker on bare HTTP/2, for tests to script. It shares no encoder with the code under test.
import { once } from 'node:events';
import fs from 'node:fs';
import http2 from 'node:http2';
import { gzipSync } from 'node:zlib';
import { onTestFinished, vi } from 'vitest';
import { Bridge } from '../../../../src/link/connect.js';
import { messageType } from '../../../../src/link/transport/grpc/methods.js';
import { memoryLogger } from '../../../support/pair.js';
import { freePorts } from '../../../support/ports.js';
import { fixture } from '../../../support/scratch.js';

export const CALL = '/fedlearner.bridge.Channel/Call';
export const TRANSMIT = '/fedlearner.common.TrainerWorkerService/Transmit';
export const BLOCK = '/fedlearner.common.TrainerWorkerService/LoadDataBlock';
export const [OK, UNAUTHORIZED, UNIDENTIFIED, UNCONNECTED, CLOSED, UNKNOWN_TYPE, EXCEPTION] = [0, 1, 2, 3, 4, 101, 102];

export const recording = (name) => JSON.parse(fs.readFileSync(fixture('fedlearner', `${name}.json`), 'utf8'));
export const hex = (text) => Buffer.from(text, 'hex');
export const until = (condition) => vi.waitUntil(condition, { timeout: 20_000, interval: 5 });

const typeOf = (name) => messageType(`fedlearner.${name.startsWith('Call') ? 'bridge' : 'common'}.${name}`);
export const encode = (name, value) => typeOf(name).serialize(value);
export const decode = (name, bytes) => typeOf(name).deserialize(bytes);

export const floats = (...values) => ({ dtype: 'float32', shape: [values.length], data: Float32Array.from(values) });
export const start = (iterId) => ({ start: { iterId } });
export const commit = (iterId) => ({ commit: { iterId } });
export function data(iterId, name, values = [1]) {
  const tensorContent = Buffer.from(Float32Array.from(values).buffer);
  return {
    data: { iterId, name, tensor: { dtype: 1, tensorShape: { dim: [{ size: values.length }] }, tensorContent } },
  };
}
export const envelope = (seq, message) => encode('SendRequest', { seq, payload: encode('TransmitRequest', message) });
export const outcome = (code) => ({ payload: encode('Outcome', { status: { code } }) });

/** Such as "start 0" or "data 0 act". */
export function describeMessage(message) {
  const kind = ['start', 'data', 'commit'].find((name) => message[name]);
  return [kind, message[kind].iterId, message[kind].name].filter((part) => part !== undefined).join(' ');
}

export function frame(body, isCompressed = false) {
  const prefix = Buffer.from([Number(isCompressed), 0, 0, 0, 0]);
  prefix.writeUInt32BE(body.length, 1);
  return Buffer.concat([prefix, body]);
}

function onMessages(stream, handle) {
  let held = Buffer.alloc(0);
  stream.on('error', () => {});
  stream.on('data', (chunk) => {
    held = Buffer.concat([held, chunk]);
    while (held.length >= 5 && held.length >= 5 + held.readUInt32BE(1)) {
      const body = held.subarray(5, 5 + held.readUInt32BE(1));
      held = held.subarray(5 + body.length);
      handle(body);
    }
  });
}

/** One call that the party under test made. */
class Served {
  requests = [];
  isHalfClosed = false;
  private status = {};

  constructor(
    readonly stream,
    readonly headers,
  ) {
    stream.respond(
      { ':status': 200, 'content-type': 'application/grpc', 'grpc-encoding': 'gzip' },
      { waitForTrailers: true },
    );
    stream.on('wantTrailers', () => stream.sendTrailers(this.status));
  }

  get seqs() {
    return this.requests.map(({ seq }) => seq);
  }

  reply(response) {
    const bytes = encode(this.headers[':path'] === CALL ? 'CallResponse' : 'SendResponse', response);
    if (this.stream.writable) this.stream.write(frame(gzipSync(bytes), true));
  }

  finish(code = 0, details = '') {
    this.status = { 'grpc-status': code, 'grpc-message': encodeURI(details) };
    this.stream.end();
  }
}

export class Peer {
  token = 'test_trainer-0';
  identifier = '43ad63e6372d4e05';
  /** What the party under test has sent. */
  calls = [];
  streams = [];
  blocks = [];
  /** Replace these to misbehave. A unary answer of undefined is never sent. */
  onCall = () => ({ timestamp: 1 });
  onBlock = () => outcome(0);
  onEnvelope = ({ seq }, served) => served.reply({ ack: seq, ...outcome(0) });
  onHalfClose = (served) => served.finish();
  session;
  /** Goes away as an ended process does. */
  stop;
  private readonly inbound = new Set();

  constructor(
    readonly port,
    readonly partyPort,
  ) {}

  static async listen() {
    const first = await freePorts(2);
    const peer = new Peer(first, first + 1);
    const server = http2.createServer();
    server.on('session', (session) => peer.inbound.add(session));
    server.on('stream', (stream, headers) => peer.serve(stream, headers));
    peer.stop = () => {
      server.close();
      peer.cutInbound();
      peer.cutOutbound();
    };
    onTestFinished(peer.stop);
    await once(server.listen(first, '127.0.0.1'), 'listening');
    return peer;
  }

  get messages() {
    return this.streams.flatMap(({ requests }) => requests.map(({ message }) => message));
  }

  callsOf(type) {
    return this.calls.filter((call) => call.type === type);
  }

  cutInbound() {
    for (const session of this.inbound) session.destroy();
  }

  cutOutbound() {
    this.session?.destroy();
  }

  /** Begins a call on the one connection that, as in Fedlearner, carries them all. */
  open(path, identifier = this.identifier) {
    if (!this.session || this.session.destroyed) {
      this.session = http2
        .connect(`http://127.0.0.1:${this.partyPort}`, { maxSessionMemory: 1000 })
        .on('error', () => {});
    }
    const stream = this.session.request({
      ':method': 'POST',
      ':path': path,
      'content-type': 'application/grpc',
      te: 'trailers',
      'grpc-encoding': 'gzip',
      ...(path !== CALL && identifier && { 'fl-channel-id': identifier }),
    });
    const ended = new Promise((resolve) => stream.on('close', resolve));
    const call = {
      stream,
      status: undefined,
      replies: [],
      write: (bytes) => stream.write(frame(bytes)),
      send: (firstSeq, ...messages) =>
        messages.forEach((message, index) => call.write(envelope(firstSeq + index, message))),
      acked: (seq) => until(() => call.replies.at(-1)?.ack === seq),
      async end() {
        stream.end();
        await ended;
        return call;
      },
    };
    for (const event of ['response', 'trailers']) {
      stream.on(event, (headers) => 'grpc-status' in headers && (call.status = Number(headers['grpc-status'])));
    }
    onMessages(stream, (bytes) => call.replies.push(decode(path === CALL ? 'CallResponse' : 'SendResponse', bytes)));
    return call;
  }

  async unary(path, bytes, identifier = this.identifier) {
    const call = this.open(path, identifier);
    call.write(bytes);
    const { status, replies } = await call.end();
    return { status, ...replies[0] };
  }

  /** Tries until the party under test listens. */
  call(type, fields = {}) {
    const request = encode('CallRequest', { type, token: this.token, identifier: this.identifier, ...fields });
    return until(() => this.unary(CALL, request).then((answer) => answer.status === 0 && answer));
  }

  /** Resolves to the StatusCode of the answer, or says why there was none. */
  async offer(count, blockId) {
    const payload = encode('LoadDataBlockRequest', { count, blockId });
    const answer = await this.unary(BLOCK, encode('SendRequest', { payload }));
    if (answer.status !== 0) return 'gRPC error';
    return answer.code ? `code ${answer.code}` : decode('Outcome', answer.payload).status.code;
  }

  /** One whole stream. */
  transmit(...messages) {
    const call = this.open(TRANSMIT);
    call.send(0, ...messages);
    return call.end();
  }

  /** The options of a party that has this as its peer. */
  partyOptions(options = {}) {
    const where = { listen: `127.0.0.1:${this.partyPort}`, peer: `127.0.0.1:${this.port}` };
    return { role: 'follower', logger: memoryLogger(), ...where, ...options };
  }

  private serve(stream, headers) {
    const path = headers[':path'];
    if (![CALL, TRANSMIT, BLOCK].includes(path)) {
      const unimplemented = { ':status': 200, 'content-type': 'application/grpc', 'grpc-status': 12 };
      return stream.on('error', () => {}).respond(unimplemented, { endStream: true });
    }
    const served = new Served(stream, headers);
    if (path === TRANSMIT) return this.serveTransmit(served);
    onMessages(stream, async (bytes) => {
      const request =
        path === CALL
          ? decode('CallRequest', bytes)
          : decode('LoadDataBlockRequest', decode('SendRequest', bytes).payload);
      (path === CALL ? this.calls : this.blocks).push({ ...request, headers, bytes });
      const answer = await (path === CALL ? this.onCall(request, served) : this.onBlock(request, served));
      if (!answer) return;
      served.reply(answer);
      served.finish();
    });
  }

  private serveTransmit(served) {
    this.streams.push(served);
    onMessages(served.stream, (bytes) => {
      const { seq, payload } = decode('SendRequest', bytes);
      served.requests.push({ seq, payload, message: decode('TransmitRequest', payload) });
      this.onEnvelope(served.requests.at(-1), served);
    });
    served.stream.on('end', () => {
      if (served.stream.closed) return;
      served.isHalfClosed = true;
      this.onHalfClose(served);
    });
  }
}

/** A bridge of ours, connected to a scripted peer. The test does not wait for it to linger at the end. */
export async function connectToPeer(options = {}, peer = undefined) {
  peer ??= await Peer.listen();
  const partyOptions = peer.partyOptions(options);
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const [bridge] = await Promise.all([Bridge.connect({ ...partyOptions, signal: stop.signal }), peer.call('CONNECT')]);
  return { bridge, peer, log: partyOptions.logger.lines };
}
