// The link between the two parties, as programs use it: `Bridge` and `Channel`. Below them, bridge/ pairs tensors by
// iteration and name, channel/ delivers messages once and in order without doing any I/O, and transport/ carries them
// over gRPC, in our own protocol or in Fedlearner's.
import type { AcceptBlock } from './bridge/blocks.js';
import { Iterations } from './bridge/iterations.js';
import type { TensorStream } from './bridge/iterations.js';
import { Messages } from './bridge/messages.js';
import type { NamedTensor } from './bridge/messages.js';
import type { LinkState, Protocol } from './channel/link.js';
import type { State } from './channel/states.js';
import { systemClock } from '../core/clock.js';
import { FedbridgeError } from '../core/errors.js';
import type { Tensor } from '../core/tensor.js';
import { quoted } from '../core/text.js';
import { Endpoint } from './transport/endpoint.js';
import { linkSettings } from './transport/net/settings.js';
import type { LinkOptions } from './transport/net/settings.js';

export interface BridgeOptions extends LinkOptions {
  /** Whether this party has a data block that the peer offers. Default: it has none. */
  acceptBlock?: AcceptBlock;
}

/** A protobuf `Any`. */
export interface AnyMessage {
  typeUrl: string;
  value: Uint8Array;
}

/** Named tensors to and from one peer, in iterations of start, data and commit. */
export class Bridge {
  private constructor(private readonly iterations: Iterations<Endpoint>) {}

  /** Resolves once both parties have connected, whichever came first. */
  static async connect(options: BridgeOptions): Promise<Bridge> {
    const settings = { ...linkSettings(options), acceptBlock: options.acceptBlock };
    const iterations = new Iterations(settings, systemClock, (listener) => new Endpoint(settings, listener));
    await iterations.link.open();
    return new Bridge(iterations);
  }

  /** What the two parties turned out to speak. */
  get protocol(): Protocol {
    return this.state().protocol;
  }

  /** Opens this party's next iteration. It pairs with the peer's of the same number. */
  start(): Promise<void> {
    return this.iterations.start();
  }

  /** Waits while the queue is full. Once it resolves, the array may be reused. */
  send(name: string, tensor: Tensor): Promise<void> {
    return this.iterations.send(name, tensor);
  }

  /** Rejects once the peer has committed or closed without sending the name. The array is the caller's to keep. */
  async receive(name: string): Promise<Tensor> {
    const { tensor, typeUrl } = await this.iterations.receive(name);
    if (typeUrl === undefined) return tensor;
    throw new FedbridgeError('MISMATCH', `${quoted(name)} is an Any message, not a tensor. Use receiveAny.`);
  }

  async sendAny(name: string, { typeUrl, value }: AnyMessage): Promise<void> {
    if (typeof typeUrl !== 'string' || !(value instanceof Uint8Array)) {
      throw new FedbridgeError('INVALID_ARGUMENT', 'An Any message needs a string typeUrl and a Uint8Array value.');
    }
    await this.iterations.send(name, { dtype: 'uint8', shape: [value.length], data: value }, typeUrl);
  }

  async receiveAny(name: string): Promise<AnyMessage> {
    const { tensor, typeUrl } = await this.iterations.receive(name);
    if (typeUrl !== undefined) return { typeUrl, value: tensor.data as Uint8Array };
    throw new FedbridgeError('MISMATCH', `${quoted(name)} is a tensor, not an Any message. Use receive.`);
  }

  /** Ends the iteration, and discards its unread tensors. A pending `receive` stays valid. */
  commit(): Promise<void> {
    return this.iterations.commit();
  }

  /** The leader names the next data block, or ends the data with an empty id. Resolves to whether the peer has it. */
  offerBlock(id: string): Promise<boolean> {
    return this.iterations.offerBlock(id);
  }

  /** The follower's next accepted block, or undefined at the end of the data. */
  nextBlock(): Promise<string | undefined> {
    return this.iterations.nextBlock();
  }

  /** Commits any open iteration, delivers what is queued, and leaves no handle open. */
  close(): Promise<void> {
    return this.iterations.close();
  }

  /** @internal Both parties call it in place of their next `start`. From then on either may send at any time. */
  openStream(onTensor: (name: string, tensor: Tensor) => void): Promise<TensorStream> {
    return this.iterations.openStream(onTensor);
  }

  /** @internal */
  state(): LinkState {
    return this.iterations.link.state();
  }

  /** @internal */
  get peerRunKey(): string {
    return this.iterations.link.peer?.runKey ?? '';
  }

  /** @internal */
  get failure(): FedbridgeError | undefined {
    return this.iterations.failure;
  }

  /** @internal Resolves when the link has ended, for whatever reason. */
  get ended(): Promise<void> {
    return this.iterations.link.ended;
  }

  /** @internal Tells the peer why this party is giving up, and resolves once no handle is left. */
  async fail(error: FedbridgeError): Promise<void> {
    this.iterations.link.fail(error);
    await this.ended;
  }
}

export type ChannelOptions = LinkOptions;

/** Named tensors to and from one peer, each once and in order, without iterations. */
export class Channel {
  private constructor(private readonly messages: Messages<Endpoint>) {}

  /** Resolves once both parties have connected, whichever came first. */
  static async connect(options: ChannelOptions): Promise<Channel> {
    const settings = linkSettings(options);
    const messages = new Messages(settings, systemClock, (listener) => new Endpoint(settings, listener));
    await messages.link.open();
    return new Channel(messages);
  }

  /** `READY` until either party closes, and `DONE` or `ERROR` at the end. */
  get state(): State {
    return this.messages.link.state().state;
  }

  /** What the two parties turned out to speak. */
  get protocol(): Protocol {
    return this.messages.link.state().protocol;
  }

  /** Waits while the queue is full. Once it resolves, the array may be reused. A name may be sent many times. */
  send(name: string, tensor: Tensor): Promise<void> {
    return this.messages.send(name, tensor);
  }

  /** The next message, or undefined once the peer has closed and all of its messages have been read. */
  receive(): Promise<NamedTensor | undefined> {
    return this.messages.receive();
  }

  /** Delivers what is queued, discards what is unread, and leaves no handle open. */
  close(): Promise<void> {
    return this.messages.close();
  }
}
