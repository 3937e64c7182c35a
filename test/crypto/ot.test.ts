import { createCipheriv, hash, randomBytes } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { deriveSeed } from '../../src/core/random.js';
import { chooseSeeds, offerSeeds } from '../../src/crypto/ot/base-ot.js';
import { digestAll } from '../../src/crypto/ot/digests.js';
import { OprfReceiver, OprfSender } from '../../src/crypto/ot/oprf.js';
import { secretPermutation } from '../../src/crypto/random.js';
import { exchangePair } from '../support/exchange-pair.js';

const hex = (bytes) => Buffer.from(bytes).toString('hex');
const piece = (bytes, size, i) => Buffer.from(bytes.subarray(i * size, (i + 1) * size));
const bitOf = (bytes, i) => (bytes[i >> 3] >> (i & 7)) & 1;
const xor = (...lists) => Buffer.from(lists[0].map((_, i) => lists.reduce((sum, list) => sum ^ list[i], 0)));
const range = (length) => [...Array(length).keys()];

test("digests are Node's BLAKE2s, at every length and in every lane", () => {
  const messages = range(1031).map((i) => randomBytes((i * 7) % 131));
  const offsets = new Uint32Array(messages.length + 1);
  messages.forEach(({ length }, i) => (offsets[i + 1] = offsets[i] + length));
  const expected = messages.map((message) => hash('blake2s256', message).slice(0, 32));
  expect(hex(digestAll(Buffer.concat(messages), offsets))).toBe(expected.join(''));
});

test('a secret permutation takes each order about equally often', () => {
  const counts = new Map();
  for (const order of range(3000).map(() => secretPermutation(3).join('')))
    counts.set(order, (counts.get(order) ?? 0) + 1);
  expect([...counts.keys()].sort()).toEqual(['012', '021', '102', '120', '201', '210']);
  // Six deviations.
  expect(Math.max(...[...counts.values()].map((count) => Math.abs(count - 500)))).toBeLessThan(123);
  expect([...secretPermutation(10_000).sort()]).toEqual(range(10_000));
});

describe('base OTs', () => {
  const [context, bits] = [randomBytes(32), Uint8Array.of(0b1010_0110, 0xf0)];

  test('give the chooser the seed that its bit names, and all seeds differ', async () => {
    const { leader, follower } = exchangePair();
    const [both, chosen] = await Promise.all([offerSeeds(follower, context, 16), chooseSeeds(leader, context, bits)]);
    expect(range(16).map((i) => piece(chosen, 16, i))).toEqual(
      range(16).map((i) => piece(both[bitOf(bits, i)], 16, i)),
    );
    expect(new Set(hex(Buffer.concat(both)).match(/.{32}/g)).size).toBe(32);
  });

  test.each([
    ['ot_offer', 0],
    ['ot_offer', 255],
    ['ot_choices', 0],
    ['ot_choices', 255],
  ])('refuse %s with a point of bytes %i', async (name, byte) => {
    const pair = exchangePair((_, sent, { data }) => void (sent === name && data.fill(byte, data.length - 32)));
    const both = Promise.all([offerSeeds(pair.follower, context, 16), chooseSeeds(pair.leader, context, bits)]);
    await expect(both).rejects.toMatchObject({ code: 'PROTOCOL_VIOLATION' });
  });
});

describe('the OPRF', () => {
  // More than one slice of items.
  const ROWS = 1152;
  const [context, secret, items] = [randomBytes(32), randomBytes(60), randomBytes(ROWS * 16)];
  const seeds = [randomBytes(480 * 16), randomBytes(480 * 16)];
  const chosenSeeds = Buffer.concat(range(480).map((i) => piece(seeds[bitOf(secret, i)], 16, i)));
  const receiver = new OprfReceiver({ context, seeds }, ROWS);

  function choose(batch) {
    const [corrections, tags] = [new Uint8Array(ROWS * 60), new Uint8Array(ROWS * 12)];
    receiver.choose(batch, items, corrections, tags);
    return { corrections, tags };
  }

  // The same steps bit by bit, with Node's own AES-CTR and BLAKE2s.
  function plainRows(columnSeeds, batch) {
    const counter = Buffer.alloc(16);
    counter.writeUInt32BE(batch);
    const rows = range(ROWS).map(() => Buffer.alloc(60));
    for (const column of range(480)) {
      const stream = createCipheriv('aes-128-ctr', piece(columnSeeds, 16, column), counter).update(
        Buffer.alloc(ROWS / 8),
      );
      rows.forEach((row, i) => (row[column >> 3] |= bitOf(stream, i) << (column & 7)));
    }
    return rows;
  }
  const codeCiphers = [1, 2, 3, 4].map((i) =>
    createCipheriv('aes-128-ecb', deriveSeed('fedbridge oprf v1 code', context, i).subarray(0, 16), null),
  );
  const codeOf = (i) =>
    Buffer.concat(
      codeCiphers.map((cipher) => cipher.update(piece(items, 16, i))),
      60,
    );
  const tagOf = (row, number) =>
    hash('blake2s256', Buffer.concat([row, Buffer.from(Uint32Array.of(number).buffer)])).slice(0, 24);

  test('computes what the protocol says', () => {
    const batch = 3001;
    const { corrections, tags } = choose(batch);
    const [t, other, g] = [...seeds, chosenSeeds].map((each) => plainRows(each, batch));
    expect(hex(corrections)).toBe(t.map((row, i) => hex(xor(row, other[i], codeOf(i)))).join(''));
    expect(hex(tags)).toBe(t.map((row, i) => tagOf(row, batch * ROWS + i)).join(''));

    // Each item in its own row and in the next. The count is odd, so the last vector is not full.
    const count = ROWS - 1;
    const rows = Int32Array.from(range(count).flatMap((i) => [i, i + 1]));
    const senderTags = new Uint8Array(rows.length * 12);
    const sender = new OprfSender({ context, seeds: chosenSeeds, secret }, ROWS, 2);
    sender.evaluate(batch, corrections, items.subarray(0, count * 16), rows, senderTags);
    const expected = Array.from(rows, (row, at) => {
      const masked = xor(piece(corrections, 60, row), codeOf(at >> 1)).map((byte, k) => byte & secret[k]);
      return tagOf(xor(g[row], masked), batch * ROWS + row);
    });
    expect(hex(senderTags)).toBe(expected.join(''));
    expect(expected.map((tag, at) => tag === hex(piece(tags, 12, rows[at])))).toEqual(
      expected.map((_, at) => at % 2 === 0),
    );
  });

  test('uses no key stream for two batches, at any offset', () => {
    // With the codewords taken out, a correction is a row of key stream.
    const streams = [0, 1, 2, 256, 65_536].flatMap((batch) => {
      const { corrections } = choose(batch);
      return range(ROWS).map((i) => hex(xor(piece(corrections, 60, i), codeOf(i))));
    });
    expect(new Set(streams).size).toBe(5 * ROWS);
  });
});
