// The cut is where the two halves of a model meet: the follower's outputs, which the leader's half takes as inputs.
import * as z from 'zod';
import type { Exchange } from '../link/bridge/exchange.js';
import { MAX_NAME_BYTES } from '../link/channel/message.js';
import { awaitedLater } from '../core/deferred.js';
import { FedbridgeError, publicError } from '../core/errors.js';
import { MAX_RANK, elementCount, formatShape } from '../core/tensor.js';
import type { FloatTensor, Tensor, TensorSpec, Tensors } from '../core/tensor.js';
import { quoted } from '../core/text.js';
import { decodeTensor, encodeTensor } from './codec.js';
import type { Codec } from './codec.js';

const MAX_CUT_TENSORS = 256;
/** The leader builds a network on what the follower announces, so that is bounded. */
const MAX_CUT_WIDTH = 2 ** 20;

export type Direction = 'activations' | 'gradients';

export interface Traffic {
  sent: number;
  received: number;
}

/** The tensors that cross between the two models: the follower's outputs, and their gradients. */
export class Cut {
  constructor(
    private readonly exchange: Exchange,
    readonly specs: readonly TensorSpec[],
    private readonly codec: Codec = 'none',
    /** Counts the bytes that cross. */
    private readonly traffic: Traffic = { sent: 0, received: 0 },
  ) {}

  inOrder(tensors: Tensors): FloatTensor[] {
    return this.specs.map(({ name }) => tensors[name] as FloatTensor);
  }

  /** Resolves to a function that gives the tensors as the peer will decode them. */
  async send(direction: Direction, tensors: FloatTensor[]): Promise<() => FloatTensor[]> {
    const { codec, specs } = this;
    const encoded = tensors.map((tensor) => encodeTensor(codec, tensor));
    for (const [at, tensor] of encoded.entries()) {
      this.traffic.sent += (tensor.data as Float32Array).byteLength;
      await this.exchange.send(wireName(this.specs[at], direction), tensor);
    }
    return () =>
      codec === 'none'
        ? tensors
        : encoded.map((tensor, at) => decodeTensor(codec, specs[at].name, tensor, tensors[at].shape));
  }

  /** By the name of the follower's output. Each is checked for its dtype, its shape and finite values. */
  receive(direction: Direction, rowCount: number): Record<string, Promise<FloatTensor>> {
    const receiveOne = async (spec: TensorSpec): Promise<FloatTensor> => {
      const name = wireName(spec, direction);
      const received = await this.exchange.receive(name);
      const shape = [rowCount, ...(spec.shape.slice(1) as number[])];
      const tensor =
        spec.dtype === 'uint8' ? checkedBits(name, received, shape) : decodeTensor(this.codec, name, received, shape);
      this.traffic.received += (received.data as Float32Array).byteLength;
      return tensor;
    };
    return Object.fromEntries(this.specs.map((spec) => [spec.name, awaitedLater(receiveOne(spec))]));
  }
}

/** The cut of trees is a byte of 0 or 1 for each comparison. It only ever passes from one model to the other. */
function checkedBits(name: string, received: Tensor, shape: number[]): FloatTensor {
  const bits = received.data as Uint8Array;
  let isFit = received.dtype === 'uint8' && formatShape(received.shape) === formatShape(shape);
  for (let i = 0; isFit && i < bits.length; i++) isFit = bits[i] <= 1;
  if (isFit) return received as FloatTensor;
  throw publicError('PROTOCOL_VIOLATION', `The tensor ${quoted(name)} is not uint8 ${formatShape(shape)} of 0 and 1.`);
}

function wireName({ name }: TensorSpec, direction: Direction): string {
  return direction === 'activations' ? name : `${name}_grad`;
}

export async function allOf<Value>(promises: Record<string, Promise<Value>>): Promise<Record<string, Value>> {
  const values: [string, Value][] = [];
  for (const name of Object.keys(promises)) values.push([name, await promises[name]]);
  return Object.fromEntries(values);
}

function faultOf(specs: readonly TensorSpec[]): string | undefined {
  const isSendable = (spec: TensorSpec): boolean =>
    /^\P{Cs}+$/u.test(spec.name) && Buffer.byteLength(wireName(spec, 'gradients')) <= MAX_NAME_BYTES;
  if (!specs.every(isSendable))
    return `each output needs a name that, with _grad, takes at most ${MAX_NAME_BYTES} bytes`;
  const unfit = specs.find(
    ({ dtype, shape }) => dtype !== 'float32' || shape.length === 0 || shape.slice(1).includes(null),
  );
  if (unfit) {
    const given = `${quoted(unfit.name)} is ${unfit.dtype} ${formatShape(unfit.shape)}`;
    return `${given}, and a tensor that crosses must be float32 with a fixed size for each row`;
  }
  const width = specs.reduce((sum, { shape }) => sum + elementCount(shape.slice(1) as number[]), 0);
  const isTooLarge = specs.length > MAX_CUT_TENSORS || width > MAX_CUT_WIDTH;
  return isTooLarge
    ? `at most ${MAX_CUT_TENSORS} tensors with ${MAX_CUT_WIDTH} values a row in all may cross`
    : undefined;
}

/** Throws unless these tensors of this party's own model can cross. */
export function checkOwnCut(specs: readonly TensorSpec[], modelName: string): TensorSpec[] {
  const fault = faultOf(specs);
  if (fault) throw new FedbridgeError('INVALID_MODEL', `Cannot use the model ${modelName}: ${fault}.`);
  return specs.map(({ name, dtype, shape }) => ({ name, dtype, shape: [null, ...shape.slice(1)] }));
}

const CUT_SCHEMA = z
  .array(
    z.object({
      name: z.string(),
      dtype: z.literal('float32'),
      shape: z.tuple([z.null()], z.int().positive()).refine(({ length }) => length <= MAX_RANK),
    }),
  )
  .min(1)
  .refine((specs) => new Set(specs.map(({ name }) => name)).size === specs.length && !faultOf(specs));

/** A cut as the peer or a stored run describes it. Undefined if it is no cut that could cross. */
export function parseCut(json: unknown): TensorSpec[] | undefined {
  return CUT_SCHEMA.safeParse(json).data;
}

const BITS_SCHEMA = z.tuple([
  z.object({ name: z.string(), dtype: z.literal('uint8'), shape: z.tuple([z.null(), z.int().positive()]) }),
]);

/** A finished run's cut, which may also be the bits of trees. */
export function parseStoredCut(json: unknown): TensorSpec[] | undefined {
  return parseCut(json) ?? BITS_SCHEMA.safeParse(json).data;
}

/** Throws unless the leader's model has a fitting input for each of the follower's outputs. */
export function checkCutFits(cut: readonly TensorSpec[], leaderInputs: readonly TensorSpec[]): void {
  const describe = ({ name, dtype, shape }: TensorSpec): string => `${quoted(name)} (${dtype} ${formatShape(shape)})`;
  for (const output of cut) {
    const input = leaderInputs.find(({ name }) => name === output.name);
    const fits =
      input?.dtype === output.dtype &&
      input.shape.length === output.shape.length &&
      input.shape.every((size, axis) => axis === 0 || size === null || size === output.shape[axis]);
    if (fits) continue;
    throw publicError(
      'MISMATCH',
      `The models do not fit: the follower's sends ${describe(output)}, and the leader's takes ` +
        `${(input ? [input] : leaderInputs).map(describe).join(', ')}. Export them with the same name and shape.`,
    );
  }
}
