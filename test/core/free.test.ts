import { expect, test } from 'vitest';
import { freeTensors } from '../../src/core/tensor.js';

const tensorOf = (data) => ({ dtype: 'float32', shape: [data.length], data });

test('a tensor is emptied, however often it is named, and also once the port has finished closing', async () => {
  for (let round = 0; round < 3; round++) {
    const tensor = tensorOf(new Float32Array(10_000));
    freeTensors([tensor, undefined, tensor]);
    expect(tensor.data.length).toBe(0);
    freeTensors([tensor]);
    await new Promise(setImmediate);
  }
});

test('memory that a tensor does not have to itself is left alone', () => {
  const whole = new Float32Array(10_000);
  const shared = new Float32Array(new SharedArrayBuffer(40_000));
  freeTensors([tensorOf(whole.subarray(1)), tensorOf(shared)]);
  expect([whole.length, shared.length]).toEqual([10_000, 10_000]);
});
