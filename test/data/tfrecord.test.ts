import fs from 'node:fs';
import path from 'node:path';
import { gzipSync } from 'node:zlib';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { listBlocks } from '../../src/data/read/blocks.js';
import { exampleIdBucket } from '../../src/fedlearner/blocks/farmhash.js';
import { Source } from '../../src/data/table/source.js';
import { readTable } from '../../src/data/table/read-table.js';
import { digestRows } from '../../src/data/table/digest-rows.js';
import { TargetFitter } from '../../src/data/features/target.js';
import { fixture, scratch } from '../support/scratch.js';
import { encodeAll, expectReadOrRefused, fit, range, read, refusal, valuesOf } from './support.js';

const json = (name) => JSON.parse(fs.readFileSync(fixture('data', name), 'utf8'));
const BLOCK = fs.readFileSync(fixture('blocks', '00.tfrecord'));

function checksum(bytes) {
  let crc = -1;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return Buffer.from(Uint32Array.of(((~crc >>> 15) | (~crc << 17)) + 0xa282ead8).buffer);
}

function framed(content, length = content.length) {
  const header = Buffer.from(BigUint64Array.of(BigInt(length)).buffer);
  return Buffer.concat([header, checksum(header), content, checksum(content)]);
}

/** Writes numbers unpacked, and a Float32Array packed, as TensorFlow does. */
function record(features) {
  const writer = new BinaryWriter();
  const open = (field) => writer.tag(field, WireType.LengthDelimited).fork();
  open(1);
  for (const [name, values] of Object.entries(features)) {
    open(1).tag(1, WireType.LengthDelimited).string(name);
    open(2);
    open({ string: 1, number: 2, bigint: 3 }[typeof values[0]]);
    if (values instanceof Float32Array) writer.tag(1, WireType.LengthDelimited).bytes(new Uint8Array(values.buffer));
    for (const value of values instanceof Float32Array ? [] : values) {
      if (typeof value === 'string') writer.tag(1, WireType.LengthDelimited).string(value);
      else if (typeof value === 'number') writer.tag(1, WireType.Bit32).float(value);
      else writer.tag(1, WireType.Varint).int64(value);
    }
    writer.join().join().join();
  }
  return framed(writer.join().finish());
}

const readRecords = (records, options) => read(Buffer.concat(records.map(record)), options);

describe('TFRecord', () => {
  test("reads TensorFlow's blocks, with lists as vectors", async () => {
    const dir = fixture('blocks');
    for (const [i, id] of (await listBlocks(dir)).entries()) {
      const table = await readTable(path.join(dir, id));
      const records = json('blocks.json').records.slice(5 * i, 5 * i + 5);
      expect([...table.ids]).toEqual(records.map((row) => row.example_id));
      for (const name of ['x', 'y', 'pixels', 'slots']) {
        expect(valuesOf(table, name)).toEqual(records.flatMap((row) => row[name].map((value) => value + 0)));
      }
    }
    expect.assertions(10);
  });

  test('may be compressed', async () => {
    expect(digestRows(await read(gzipSync(BLOCK)))).toBe(digestRows(await read(BLOCK)));
  });

  test('keeps every bit of any int64, and any float', async () => {
    const integers = fc.array(fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }), { minLength: 1 });
    const floats = fc.array(fc.float({ noNaN: true, noDefaultInfinity: true }), { minLength: 1 });
    const property = fc.asyncProperty(integers, floats, async (slots, dense) => {
      const table = await readRecords([{ slots, dense }]);
      const inputs = [
        { name: 'slots', dtype: 'int64', shape: [null, slots.length] },
        { name: 'dense', dtype: 'float32', shape: [null, dense.length] },
      ];
      const tensors = encodeAll(fit(table, { mode: 'none', inputs }), table);
      expect([...tensors.slots.data]).toEqual(slots);
      expect([...tensors.dense.data]).toEqual(dense.map((value) => value + 0));
    });
    await fc.assert(property, { seed: 1, numRuns: 50 });
  });

  test.each([0.5, -0, NaN, 2 ** 24, -1e30])(
    'reads packed floats as unpacked ones, with %s at any place',
    async (odd) => {
      for (const width of [3, 4, 9]) {
        const rows = range(width).map((at) => range(width).with(at, odd));
        // Both are read at once, since they share the kernel's memory.
        const [packed, unpacked] = await Promise.all(
          [Float32Array, Array].map((List) => readRecords(rows.map((x) => ({ x: List.from(x) })))),
        );
        expect(packed.columns).toEqual(unpacked.columns);
        expect(valuesOf(packed, 'x')[0]).toBe(Math.fround(odd) + 0);
      }
    },
  );

  test('needs no ids, and finds a feature that only a late record has', async () => {
    const long = range(20_000);
    const table = await readRecords([{ long }, { long }, { long, late: ['here'] }]);
    expect([table.ids, valuesOf(table, 'late')]).toEqual([undefined, ['', '', 'here']]);
    expect(valuesOf(table, 'long').slice(-2)).toEqual([19_998, 19_999]);
  });

  test('may hold one class of 0 and 1 in a block', async () => {
    const [zeros, ones] = await Promise.all([0, 1].map((y) => readRecords([{ y: [y] }], { labelColumn: 'y' })));
    for (const [loss, blocks] of [
      ['auto', [zeros, ones]],
      ['bce', [ones]],
    ]) {
      const fitter = new TargetFitter({ loss, scale: false });
      for (const block of blocks) fitter.add(block);
      expect(fitter.finish()).toMatchObject({ loss: 'bce', classes: ['0', '1'] });
    }
  });

  test.each([
    ['a cut', BLOCK.subarray(0, -3), /record 5: the file ends in the middle/],
    ['a changed value', Buffer.from(BLOCK).fill(7, 620, 621), /record 5: its checksum is wrong/],
    ['a huge length', framed(Buffer.alloc(0), 2 ** 40), /record 1: it is larger than the limit/],
    ['other content', framed(Buffer.from('plain text')), /record 1 is not a tf.train.Example/],
  ])('is refused for %s', async (_, content, message) => {
    await expect(read(content)).rejects.toEqual(refusal(message));
  });

  test('reads or refuses any content that is rightly framed', async () => {
    const content = BLOCK.subarray(12, 12 + BLOCK.readUInt32LE(0));
    const property = fc.asyncProperty(fc.nat(content.length - 1), fc.nat(255), (at, byte) =>
      expectReadOrRefused(read(framed(Buffer.from(content).fill(byte, at, at + 1)))),
    );
    await fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

describe('a directory of blocks', () => {
  function directory() {
    const dir = path.join(scratch(), 'blocks');
    for (const name of ['b.csv', 'a.csv', '_SUCCESS', '.a.crc', '.tmp/x', '20240101/part-0', '../outside.csv']) {
      fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true });
      fs.writeFileSync(path.join(dir, name), '');
    }
    return dir;
  }

  test('is listed as Fedlearner names it', async () => {
    const dir = directory();
    expect(await listBlocks(dir)).toEqual(['./a.csv', './b.csv', '20240101/part-0']);
    for (const wildcard of ['part-*', '*/part-?', `${dir}/2*`])
      expect(await listBlocks(dir, wildcard)).toEqual(['20240101/part-0']);
    expect(await listBlocks(dir, '[!a].csv')).toEqual(['./b.csv']);
    await expect(listBlocks(dir, '*.tfrecord')).rejects.toEqual(refusal(/No file.*--data-path-wildcard/));
    await expect(listBlocks(scratch())).rejects.toEqual(refusal(/no data files/));
  });

  test('reads its own blocks only', async () => {
    const dir = directory();
    fs.writeFileSync(path.join(dir, 'a.csv'), 'id,x\n1,2\n');
    const source = await Source.open(dir, {});
    expect((await source.read('./a.csv')).rowCount).toBe(1);
    const outside = path.join(dir, '..', 'outside.csv');
    for (const id of [
      '',
      '.',
      './c.csv',
      '20240101',
      '_SUCCESS',
      '.a.crc',
      '../outside.csv',
      '20240101/../../outside.csv',
      outside,
      'a.csv\0',
    ]) {
      expect(source.has(id), id).toBe(false);
      await expect(source.read(id), id).rejects.toThrow(/block/);
    }
  });
});

test("example ids hash as TensorFlow's do", () => {
  const cases = json('example-id-hash.json');
  expect(cases.map(({ id }) => exampleIdBucket(id))).toEqual(cases.map(({ bucket }) => BigInt(bucket)));
});
