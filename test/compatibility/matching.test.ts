// Matching draws fresh keys, so its bytes cannot be recorded. These pin what two releases must compute alike.
import { createHash, getDiffieHellman } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { ThreadPool } from '../../src/core/thread-pool.js';
import { Random, deriveSeed } from '../../src/core/random.js';
import { flipLabels } from '../../src/methods/network/privacy/label-protection.js';
import { receiveBytes, sendBytes, sendCount } from '../../src/protocol/bytes.js';
import { verifySameIds } from '../../src/matching/same-ids.js';
import { connectPair } from '../support/pair.js';

const hex = (bytes) => Buffer.from(bytes).toString('hex');

test("an id's point and tag under a fixed key", async () => {
  const pool = await ThreadPool.start('dist/matching/ecdh/curve-worker.js', 1, new Uint8Array(64).fill(7));
  onTestFinished(() => pool.close());
  const points = await pool.run('blind', ['Zoë 007']);
  expect([hex(points), hex(await pool.run('tag', points))]).toMatchInlineSnapshot(`
    [
      "464c1aaa915dc0bcf38cb10526a3709441270fe7519ab6b80125790fbbe38d50",
      "0dda14f53f66b0941ede528e4a89a6a3",
    ]
  `);
});

test('a peer written from the description of the equality test is believed', async () => {
  const { leader, follower } = await connectPair();
  const verdict = verifySameIds(leader, ['a', 'b']);
  const group = getDiffieHellman('modp15');
  group.generateKeys();
  const hash = createHash('shake256', { outputLength: 416 })
    .update('fedbridge same ids v1 list\0["a","b"]')
    .digest('hex');
  const generator = BigInt(`0x${hash}`) ** 2n % BigInt(`0x${group.getPrime('hex')}`);
  const own = group.computeSecret(Buffer.from(generator.toString(16).padStart(768, '0'), 'hex'));
  await follower.start();
  await sendCount(follower, 'ids_count', 2);
  await sendBytes(follower, 'ids_blinded', own);
  const theirs = await receiveBytes(follower, 'ids_blinded', 384);
  await sendBytes(
    follower,
    'ids_proof',
    deriveSeed('fedbridge same ids v1 proof', group.computeSecret(theirs), own, theirs),
  );
  expect(await verdict).toEqual({ same: true, peerCount: 2 });
});

test('the shuffles that both parties draw, and the flips that a rerun must repeat', () => {
  const ids = [...'abcdefghijklmnop'];
  const flipped = flipLabels(new Float32Array(16), ids, { secret: new Uint8Array(32), epsilon: 0.5, classCount: 3 });
  expect([new Random('rows', 0, 1, 0).shuffle([...ids]).join(''), flipped.join('')]).toMatchInlineSnapshot(`
    [
      "lhgombikafejnpcd",
      "2100120010202000",
    ]
  `);
});
