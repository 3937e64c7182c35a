// Messages that either party may send at any time. Each is JSON, and the tensors that belong to it go just before it.
import { awaitedLater, deferred } from '../core/deferred.js';
import { toFedbridgeError } from '../core/errors.js';
import { parseJson } from '../core/text.js';
import type { Tensor } from '../core/tensor.js';
import type { TensorStream } from '../link/bridge/iterations.js';
import type { Bridge } from '../link/connect.js';
import { checked, malformed } from './messages.js';
import type { Message } from './messages.js';

const MAX_MESSAGE_BYTES = 2 ** 26;
const MAX_TENSORS_PER_MESSAGE = 257;

export class MessageStream<Incoming, Outgoing> {
  private readonly failure = deferred<never>();
  /** Rejects with the first failure of the link or of a handler. */
  readonly ended = awaitedLater(this.failure.promise);
  private readonly opened: Promise<TensorStream>;
  private tensors: Tensor[] = [];
  private hasEnded = false;

  constructor(
    bridge: Bridge,
    private readonly incoming: Message<Incoming>,
    private readonly handle: (message: Incoming, tensors: Tensor[]) => Promise<void> | void,
  ) {
    this.opened = bridge.openStream((name, tensor) => void this.receive(name, tensor).catch(this.fail));
    this.opened.then(({ ended }) => ended).catch(this.fail);
  }

  /** Messages leave in the order of the calls. A failure ends the stream. */
  send(message: Outgoing, tensors: Tensor[] = []): void {
    const data = Buffer.from(JSON.stringify(message));
    const json: Tensor = { dtype: 'uint8', shape: [data.length], data };
    this.opened
      .then((stream) =>
        Promise.all([...tensors.map((one) => stream.send('tensor', one)), stream.send('message', json)]),
      )
      .catch(this.fail);
  }

  readonly fail = (caught: unknown): void => {
    this.hasEnded = true;
    this.failure.reject(toFedbridgeError(caught));
  };

  private async receive(name: string, tensor: Tensor): Promise<void> {
    if (this.hasEnded) return;
    if (name === 'tensor' && this.tensors.push(tensor) <= MAX_TENSORS_PER_MESSAGE) return;
    const { data } = tensor;
    if (name !== 'message' || !(data instanceof Uint8Array) || data.length > MAX_MESSAGE_BYTES)
      throw malformed(this.incoming.name);
    const json = parseJson(Buffer.from(data.buffer, data.byteOffset, data.length));
    await this.handle(checked(this.incoming, json), this.tensors.splice(0));
  }
}
