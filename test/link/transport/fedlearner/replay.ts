// Plays one party of a recorded conversation against whatever stands in for the other.
import { expect } from 'vitest';
import { BLOCK, CALL, Peer, TRANSMIT, decode, describeMessage, frame, hex, recording, until } from './peer.js';

const messageOf = (event) => decode('TransmitRequest', hex(event.decoded.payload_hex));

export class Replay {
  private readonly open = new Map();

  private constructor(
    readonly peer,
    private readonly events,
    private readonly role,
  ) {}

  /** `role` is that of the party under test. */
  static async listen(name, role) {
    const { token, events } = recording(name);
    const replay = new Replay(await Peer.listen(), events, role);
    const { identifier } = events.find((event) => event.kind === 'request' && !replay.isOurs(event)).decoded;
    Object.assign(replay.peer, { token, identifier });
    replay.peer.onBlock = ({ blockId }) => {
      const { rpc } = replay.recorded(BLOCK).find(({ decoded }) => decoded.payload.block_id === blockId);
      return replay.recordedAnswer(rpc, 'SendResponse');
    };
    return replay;
  }

  /** The Transmit messages that the recorded party in our role sent, without its resends. */
  get expected() {
    const byName = new Map(this.recorded(TRANSMIT).map((event) => [describeMessage(messageOf(event)), event]));
    return [...byName].map(([name, event]) => ({
      name,
      payloadHex: event.decoded.payload_hex,
      message: messageOf(event),
    }));
  }

  /** What the party under test sent, in the same form. A resend must repeat the bytes. */
  get sent() {
    const byName = new Map();
    for (const { message, payload } of this.peer.streams.flatMap(({ requests }) => requests)) {
      const entry = { name: describeMessage(message), payloadHex: payload.toString('hex'), message };
      expect(entry).toEqual(byName.get(entry.name) ?? entry);
      byName.set(entry.name, entry);
    }
    return [...byName.values()];
  }

  /** Sends the recorded bytes in the recorded order, and holds a gradient back until its activation has come. */
  async play() {
    for (const event of this.events) {
      if (event.kind === 'connection_cut') await this.cut(event);
      else if (this.isOurs(event)) continue;
      else if (event.kind === 'half_close') await this.halfClose(event.rpc);
      else if (event.kind !== 'request') continue;
      else if (event.method === TRANSMIT) await this.transmit(event);
      else if (event.method === BLOCK) await this.offer(event);
      else await this.call(event);
    }
    await until(() => this.peer.callsOf('CLOSE').length > 0);
    const offered = this.peer.blocks.map(({ bytes }) => bytes.toString('hex'));
    expect(offered).toEqual(this.recorded(BLOCK).map((event) => event.hex));
    expect(this.peer.streams.at(-1).isHalfClosed).toBe(true);
  }

  private isOurs({ direction }) {
    return direction.startsWith(this.role);
  }

  private recorded(method) {
    return this.events.filter((event) => event.kind === 'request' && event.method === method && this.isOurs(event));
  }

  private recordedAnswer(rpc, type) {
    return decode(type, hex(this.events.find((event) => event.rpc === rpc && event.kind === 'response').hex));
  }

  /** Only our identifier, which is drawn anew, differs from the recording. */
  private async call({ hex: recordedHex, decoded, rpc }) {
    const ownIdentifier = decoded.peer_identifier && (await until(() => this.peer.calls[0])).identifier;
    if (decoded.type === 'CLOSE') await until(() => this.peer.blocks.length >= this.recorded(BLOCK).length);
    const bytes = hex(recordedHex);
    if (ownIdentifier) bytes.write(ownIdentifier, bytes.indexOf(decoded.peer_identifier));
    const answer = await until(() => this.peer.unary(CALL, bytes).then((result) => result.status === 0 && result));
    expect(answer.code).toBe(this.recordedAnswer(rpc, 'CallResponse').code);
    expect(Math.abs(answer.timestamp - Date.now() / 1000)).toBeLessThan(60);
  }

  private async offer({ hex: recordedHex, rpc }) {
    expect(await this.peer.unary(BLOCK, hex(recordedHex))).toEqual({
      status: 0,
      ...this.recordedAnswer(rpc, 'SendResponse'),
    });
  }

  private async transmit(event) {
    const name = describeMessage(messageOf(event));
    if (name.endsWith('_grad')) await until(() => this.sent.some((sent) => `${sent.name}_grad` === name));
    if (!this.open.has(event.rpc)) this.open.set(event.rpc, { call: this.peer.open(TRANSMIT), seqs: [] });
    const { call, seqs } = this.open.get(event.rpc);
    seqs.push(event.decoded.seq);
    call.stream.write(frame(hex(event.gzip_hex ?? event.hex), event.gzip_hex !== undefined));
  }

  /** Fedlearner acknowledges each envelope. We may cover several at once, but only those of this stream. */
  private async halfClose(rpc) {
    const { call, seqs } = this.open.get(rpc);
    this.open.delete(rpc);
    await call.acked(seqs.at(-1));
    expect(call.status).toBeUndefined();
    await call.end();
    const acks = call.replies.map(({ ack }) => ack);
    expect(acks).toEqual(seqs.filter((seq) => acks.includes(seq)));
    expect([call.status, ...call.replies.map(({ code }) => code)].filter((code) => code !== 0)).toEqual([]);
  }

  private async cut(event) {
    if (this.isOurs(event)) {
      await until(() => this.peer.streams.length > 0);
      return this.peer.cutInbound();
    }
    for (const { call, seqs } of this.open.values()) await call.acked(seqs.at(-1));
    this.peer.cutOutbound();
  }
}
