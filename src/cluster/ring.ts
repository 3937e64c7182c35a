import { isIP } from 'node:net';
import { Bridge } from '../link/connect.js';
import { isLoopback, parseAddress } from '../core/net/address.js';
import { concatenated } from '../core/tensor.js';
import { FedbridgeError, toFedbridgeError } from '../core/errors.js';
import type { NumericArray, NumericDType } from '../core/tensor.js';
import { flagOf } from '../core/text.js';
import type { Assignment } from './notices.js';
import { workerLink } from './settings.js';
import type { ClusterSettings } from './settings.js';
import type { SharedGradients, Team } from './team.js';

const BROADCAST_PIECE_BYTES = 2 ** 24;

/** A party's workers in a circle: each sends to the next, and receives from the one before. */
export class Ring implements Team {
  private buffer = new Float32Array();

  private constructor(
    readonly index: number,
    readonly size: number,
    private readonly next: Bridge,
    private readonly previous: Bridge,
  ) {}

  static async form(settings: ClusterSettings, { key, members }: Assignment, signal: AbortSignal): Promise<Ring> {
    const index = members.findIndex(({ rank }) => rank === settings.rank);
    const failure = new AbortController();
    const either = AbortSignal.any([signal, failure.signal]);
    const ends = [
      { peer: members[(index + 1) % members.length].address },
      { listen: listeningForm(members[index].address) },
    ];
    // Every member was present a moment ago, so one that does not come has gone.
    const prompt = { ...settings, startTimeoutMs: settings.heartbeatTimeoutMs };
    const connecting = ends.map((end) => Bridge.connect(workerLink(prompt, end, key, either)));
    try {
      const [next, previous] = await Promise.all(connecting);
      return new Ring(index, members.length, next, previous);
    } catch (caught) {
      failure.abort(caught);
      await Promise.allSettled(connecting.map(async (bridge) => (await bridge).ended));
      throw signal.aborted ? signal.reason : asLoss(caught);
    }
  }

  /** The bytes of tensors that this worker has sent to its party. */
  get bytesSent(): number {
    return this.next.state().bytesSent;
  }

  async combine({ dense, sparse, statistics }: SharedGradients, share: number, loss: number): Promise<number> {
    const length = dense.length + statistics.length + 1;
    if (this.buffer.length !== length) this.buffer = new Float32Array(length);
    const { buffer } = this;
    buffer.set(dense);
    buffer.set(
      statistics.map((value) => value * share),
      dense.length,
    );
    buffer[length - 1] = loss;
    await this.sum(buffer);
    dense.set(buffer.subarray(0, dense.length));
    statistics.set(buffer.subarray(dense.length, length - 1));
    for (const [at, { rows, values, width }] of sparse.entries()) {
      const [allRows, allValues] = [await this.collect('int32', rows), await this.collect('float32', values)];
      sparse[at] = { rows: concatenated(Int32Array, allRows), values: concatenated(Float32Array, allValues), width };
    }
    return buffer[length - 1];
  }

  gather(values: Float32Array): Promise<Float32Array[]> {
    return this.collect('float32', values);
  }

  /** Passes the first member's bytes to all the others. */
  async broadcast(bytes?: Buffer): Promise<Buffer> {
    const pieces: Uint8Array[] = [];
    for (let at = 0; pieces.at(-1)?.length !== 0; at += BROADCAST_PIECE_BYTES) {
      const piece = bytes?.subarray(at, at + BROADCAST_PIECE_BYTES) ?? (await this.receive<Uint8Array>());
      if (this.index < this.size - 1) await this.send('uint8', piece);
      pieces.push(piece);
    }
    return bytes ?? Buffer.concat(pieces);
  }

  /** What was sent is delivered first. */
  async close(): Promise<void> {
    await Promise.allSettled([this.next.close(), this.previous.close()]);
  }

  /** The others learn the cause from rank 0, so the links are just dropped. */
  async abandon(): Promise<void> {
    const error = asLoss('the ring was abandoned');
    await Promise.all([this.next.fail(error), this.previous.fail(error)]);
  }

  /**
   * Ring all-reduce: each slice travels once round while it is summed, and once more to spread the sum. A worker sends
   * under twice the values, whatever the size of the ring, and every worker ends with the very same bits.
   */
  private async sum(values: Float32Array): Promise<void> {
    const { index, size } = this;
    const slice = (turn: number): Float32Array => {
      const at = (((index - turn) % size) + size) % size;
      return values.subarray(Math.floor((values.length * at) / size), Math.floor((values.length * (at + 1)) / size));
    };
    for (let turn = 0; turn < 2 * (size - 1); turn++) {
      await this.send('float32', slice(turn));
      const [theirs, ours] = [await this.receive<Float32Array>(), slice(turn + 1)];
      if (turn >= size - 1) ours.set(theirs);
      else for (let at = 0; at < ours.length; at++) ours[at] += theirs[at];
    }
  }

  private async collect<Values extends NumericArray>(dtype: NumericDType, own: Values): Promise<Values[]> {
    const { index, size } = this;
    const all = new Array<Values>(size).fill(own);
    for (let turn = 0; turn < size - 1; turn++) {
      await this.send(dtype, all[(index - turn + size) % size]);
      all[(index - turn - 1 + size) % size] = await this.receive<Values>();
    }
    return all;
  }

  private async send(dtype: NumericDType, data: NumericArray): Promise<void> {
    try {
      await this.next.start();
      await this.next.send('ring', { dtype, shape: [data.length], data });
      await this.next.commit();
    } catch (caught) {
      throw asLoss(caught);
    }
  }

  private async receive<Values extends NumericArray>(): Promise<Values> {
    try {
      await this.previous.start();
      const { data } = await this.previous.receive('ring');
      await this.previous.commit();
      return data as Values;
    } catch (caught) {
      throw asLoss(caught);
    }
  }
}

/** A machine's own name may resolve to loopback on that machine, so a name is not bound as such. */
function listeningForm(address: string): string {
  const { host, port } = parseAddress(address, flagOf('masterAddr'));
  return isIP(host) || isLoopback(host) ? address : `0.0.0.0:${port}`;
}

/** A bridge words its faults for a leader and a follower. Those that a regrouping cannot mend are left as they are. */
function asLoss(caught: unknown): FedbridgeError {
  const error = toFedbridgeError(caught);
  if (['LIMIT_EXCEEDED', 'ABORTED', 'INTERRUPTED'].includes(error.code)) return error;
  return new FedbridgeError('PEER_LOST', 'Lost the link to another worker of this party.', { cause: caught });
}
