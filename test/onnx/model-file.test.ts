import fs from 'node:fs';
import path from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { FedbridgeError } from '../../src/core/errors.js';
import { analyzeGraph } from '../../src/onnx/analysis/analyzed-graph.js';
import { readModel } from '../../src/onnx/analysis/model-file.js';
import { decodeModel, encodeModel } from '../../src/onnx/format/messages.js';
import { fixture, scratch, scratchFile } from '../support/scratch.js';
import { load, longs, makeModel, modelFile, noise } from './support.js';

const whole = fs.readFileSync(fixture('gradients', 'wide_deep-ts', 'model.onnx'));
const refusal = (text) => ({ code: 'INVALID_MODEL', message: expect.stringContaining(text) });
const linear = {
  inputs: { x: ['n', 2] },
  outputs: { y: ['n', 2] },
  weights: { w: noise([2, 2]) },
  nodes: [['MatMul', ['x', 'w'], 'y']],
};

describe('bad files', () => {
  test.each([
    ['', 'truncated or not an ONNX file'],
    ['id,label\n1,2\n', 'truncated or not an ONNX file'],
    ['PK\x03\x04archive/data.pkl', 'torch.onnx.export'],
  ])('%j is refused', async (content, text) => {
    await expect(readModel(scratchFile(content))).rejects.toMatchObject(refusal(text));
  });

  test('a missing file and a folder are refused', async () => {
    await expect(readModel(path.join(scratch(), 'none.onnx'))).rejects.toMatchObject(refusal('no such file'));
    await expect(readModel(scratch())).rejects.toMatchObject(refusal('not a file'));
  });

  test('a file of 3 GiB is refused for its size', async () => {
    const file = scratchFile('');
    fs.truncateSync(file, 3 * 2 ** 30);
    await expect(readModel(file)).rejects.toMatchObject(
      refusal('holds 3 GiB, and a model may hold 2 GiB at most. Export'),
    );
  });

  test('a file cut at any byte does not decode', () => {
    for (let length = 0; length < whole.length - 2; length++)
      expect(() => decodeModel(whole.subarray(0, length))).toThrow();
  });

  test('a file with changed bytes is read, or refused with a FedbridgeError', async () => {
    const file = scratchFile('');
    const changes = fc.array(fc.tuple(fc.nat(whole.length - 1), fc.nat(255)), { minLength: 1, maxLength: 4 });
    const property = fc.asyncProperty(changes, async (list) => {
      const bytes = Uint8Array.from(whole);
      for (const [at, value] of list) bytes[at] = value;
      fs.writeFileSync(file, bytes);
      await readModel(file)
        .then((read) => analyzeGraph(read, { gradientInputs: [] }))
        .catch((error) => expect(error).toBeInstanceOf(FedbridgeError));
    });
    await fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test('a graph that does not hold together is refused', () => {
    expect(() => modelFile({ ...linear, weights: {} })).toThrow('reads "w", which no earlier node makes');
    expect(() => modelFile({ ...linear, outputs: { z: [1] } })).toThrow('no node makes its output "z"');
    expect(() => modelFile({ ...linear, weights: { w: { ...noise([2]), shape: [2, 2] } } })).toThrow(
      'does not hold the values',
    );
  });
});

test('fields that fedbridge does not know survive training and saving', async () => {
  const model = makeModel(linear);
  const unknownFields = [Uint8Array.of(0xf8, 0x06, 0x2a)]; // Field 111, the number 42.
  for (const part of [model, model.graph, model.graph.nodes[0], model.graph.initializers[0]])
    part.unknownFields = unknownFields;
  const saved = decodeModel((await load(scratchFile(encodeModel(model)))).toBytes());
  for (const part of [saved, saved.graph, saved.graph.nodes[0], saved.graph.initializers[0]]) {
    expect(part.unknownFields.map((bytes) => [...bytes])).toEqual([[0xf8, 0x06, 0x2a]]);
  }
});

test('a 64-bit attribute is written back exactly', () => {
  const model = makeModel(linear);
  model.graph.nodes[0].attributes.push({ name: 'end', type: 7, ints: [2n ** 63n - 1n, -(2n ** 63n)] });
  expect(decodeModel(encodeModel(model)).graph.nodes[0].attributes[0].ints).toEqual([2n ** 63n - 1n, -(2n ** 63n)]);
});

test("the exporter's stack traces are not saved", async () => {
  const model = makeModel(linear);
  const notes = {
    docString: 'File "/home/somebody/net.py"',
    metadata: [{ key: 'stack', value: '/home/somebody/net.py' }],
  };
  for (const part of [model, model.graph, model.graph.nodes[0], model.graph.inputs[0]]) Object.assign(part, notes);
  expect(Buffer.from(encodeModel(model)).includes('somebody')).toBe(true);
  expect(Buffer.from((await load(scratchFile(encodeModel(model)))).toBytes()).includes('somebody')).toBe(false);
});

describe('external data', () => {
  /** A model in a folder of its own, with good data both beside it and one level up. */
  function withDataAt(locate, entries = {}) {
    const folder = path.join(scratch(), 'model');
    fs.mkdirSync(folder);
    const model = makeModel(linear);
    const [tensor] = model.graph.initializers;
    for (const place of [folder, path.dirname(folder)]) fs.writeFileSync(path.join(place, 'weights'), tensor.rawData);
    fs.symlinkSync('../weights', path.join(folder, 'link'));
    const externalData = Object.entries({ location: locate(folder), ...entries }).map(([key, value]) => ({
      key,
      value,
    }));
    Object.assign(tensor, { rawData: undefined, dataLocation: 1, externalData });
    fs.writeFileSync(path.join(folder, 'model.onnx'), encodeModel(model));
    return path.join(folder, 'model.onnx');
  }

  test('is refused for its size', async () => {
    const file = withDataAt(() => 'weights');
    fs.truncateSync(path.join(path.dirname(file), 'weights'), 3 * 2 ** 30);
    await expect(readModel(file)).rejects.toMatchObject(refusal('its data file "weights" is too large'));
  });

  test('counts towards the digest', async () => {
    const file = withDataAt(() => 'weights');
    const before = await readModel(file);
    fs.writeFileSync(path.join(path.dirname(file), 'weights'), new Uint8Array(16));
    expect((await readModel(file)).digest).not.toBe(before.digest);
  });

  test.each([
    [() => '../weights', {}, "outside the model's folder"],
    [(folder) => path.join(folder, '..', 'weights'), {}, "outside the model's folder"],
    [() => 'link', {}, "outside the model's folder"],
    [() => 'absent', {}, 'is missing'],
    [() => 'weights', { offset: '4', length: '16' }, 'is truncated'],
    [() => 'weights', { offset: '-4' }, 'is truncated'],
    [() => 'weights', { length: '12' }, 'does not hold the values'],
  ])('is refused when it is out of bounds (%#)', async (locate, entries, text) => {
    await expect(readModel(withDataAt(locate, entries))).rejects.toMatchObject(refusal(text));
  });
});

describe('table rows', () => {
  test.each(['ts', 'dynamo'])(
    'follow each column to its smallest table, and to its part of a shared one (%s)',
    async (exporter) => {
      const rowsIn = async (name) =>
        (await readModel(fixture('gradients', `${name}-${exporter}`, 'model.onnx'))).inputs.find(
          ({ name }) => name === 'ids',
        ).tableRows;
      expect(await rowsIn('wide_deep')).toEqual([7, 9, 11]);
      expect(await rowsIn('deepfm')).toEqual([7, 7, 7, 7]);
      expect(await rowsIn('deepfm_raw')).toEqual([7, 7, 7, 7]);
    },
  );

  test.each([
    [[['Split', ['ids', 'sizes'], ['a', 'b'], { axis: 1 }]], [5, 9, 9]],
    [
      [
        ['Slice', ['ids', 'two', 'end', 'one'], 'a'],
        ['Slice', ['ids', 'zero', 'two', 'one'], 'b'],
      ],
      [9, 9, 5],
    ],
    [
      [
        ['Add', ['ids', 'one'], 'a'],
        ['Identity', ['ids'], 'b'],
      ],
      [4, 4, 4],
    ],
    [
      [
        ['Mod', ['ids', 'two'], 'a'],
        ['Identity', ['a'], 'b'],
      ],
      [2, 2, 2],
    ],
  ])('are found through %j', (nodes, tableRows) => {
    const constants = {
      sizes: longs([1, 2]),
      zero: longs([0]),
      one: longs([1]),
      two: longs([2]),
      end: longs([2 ** 62]),
    };
    const file = modelFile({
      inputs: { ids: { dtype: 'int64', shape: ['n', 3] } },
      outputs: { y: undefined, z: undefined },
      weights: { ...constants, small: noise([5, 2]), large: noise([9, 2]) },
      nodes: [...nodes, ['Gather', ['small', 'a'], 'y'], ['Gather', ['large', 'b'], 'z']],
    });
    expect(file.inputs[0].tableRows).toEqual(tableRows);
  });
});
