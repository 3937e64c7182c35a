// The two kinds of tensor that the id protocols exchange, checked as they arrive.
import type { Exchange } from '../link/bridge/exchange.js';
import { publicError } from '../core/errors.js';
import { type DType, formatShape, type Tensor } from '../core/tensor.js';

async function receiveExactly(exchange: Exchange, name: string, dtype: DType, shape: number[]): Promise<Tensor> {
  const tensor = await exchange.receive(name);
  const expected = `${dtype} ${formatShape(shape)}`;
  const actual = `${tensor.dtype} ${formatShape(tensor.shape)}`;
  if (actual === expected) return tensor;
  throw publicError('PROTOCOL_VIOLATION', `The tensor "${name}" came as ${actual}, where ${expected} was expected.`);
}

export function sendBytes(exchange: Exchange, name: string, data: Uint8Array): Promise<void> {
  return exchange.send(name, { dtype: 'uint8', shape: [data.length], data });
}

export async function receiveBytes(exchange: Exchange, name: string, byteCount: number): Promise<Uint8Array> {
  return (await receiveExactly(exchange, name, 'uint8', [byteCount])).data as Uint8Array;
}

export function sendCount(exchange: Exchange, name: string, count: number): Promise<void> {
  return exchange.send(name, { dtype: 'int32', shape: [1], data: Int32Array.of(count) });
}

export async function receiveCount(exchange: Exchange, name: string): Promise<number> {
  const [count] = (await receiveExactly(exchange, name, 'int32', [1])).data as Int32Array;
  if (count < 0) throw publicError('PROTOCOL_VIOLATION', `The tensor "${name}" gives a count of ${count}.`);
  return count;
}
