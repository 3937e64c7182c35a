// What two parties, or a run and its resumption, each work out for themselves and must work out alike. The answers are
// those of the second release, and are never regenerated. test/crypto/ot.test.ts pins the OPRF.
import { createHash, hash } from 'node:crypto';
import sodium from 'libsodium-wrappers-sumo';
import { describe, expect, test } from 'vitest';
import { deriveSeed } from '../../src/core/random.js';
import { PRIMES } from '../../src/crypto/lwe/parameters.js';
import { gaussianPairs, publicPolynomials } from '../../src/crypto/lwe/samplers.js';
import { divideByDelta, encryptChunk, makeHints, makeMasks, strideOf, sumChunk } from '../../src/crypto/lwe/tasks.js';
import { agreeOnPolynomials, chunkMessages, hintMessages } from '../../src/crypto/lwe/wire.js';
import { offerSeeds } from '../../src/crypto/ot/base-ot.js';
import { OprfReceiver, setUpReceiver } from '../../src/crypto/ot/oprf.js';
import { CategoryFitter, OrderedFitter } from '../../src/data/features/binning/bins.js';
import { IdFormat } from '../../src/data/ids/id-format.js';
import { PackedIds } from '../../src/data/ids/packed-ids.js';
import { SAMPLE_IDS, countShared, estimate } from '../../src/matching/count.js';
import { countByCurve } from '../../src/matching/ecdh/psi.js';
import { intersect, startSession } from '../../src/matching/intersect.js';
import { itemsOf } from '../../src/matching/ot/buckets.js';
import { binsOf, placeItems } from '../../src/matching/ot/cuckoo.js';
import { loadBound, parametersFor } from '../../src/matching/ot/parameters.js';
import { agreeOnContext } from '../../src/matching/shared/session.js';
import { chooseSizes } from '../../src/methods/network/sizing.js';
import { pipelineOf } from '../../src/methods/network/steps/side.js';
import { cutCountOf, highBinsOf } from '../../src/methods/trees/model/cuts.js';
import { answerWithBits, askForBits, maxValueFor } from '../../src/methods/trees/wire/messages.js';
import { SharedCuts } from '../../src/methods/trees/wire/shared-cuts.js';
import { receiveBytes, receiveCount, sendBytes, sendCount } from '../../src/protocol/bytes.js';
import { exchangePair } from '../support/exchange-pair.js';

const range = (length) => [...Array(length).keys()];
const bytesIn = ({ buffer, byteOffset, byteLength }) => Buffer.from(buffer, byteOffset, byteLength);
const hex = (values) => bytesIn(values).toString('hex');
const digest = (...arrays) => hash('sha256', Buffer.concat(arrays.map(bytesIn))).slice(0, 16);
const fixedBytes = (label, length) => createHash('shake256', { outputLength: length }).update(label).digest();
const CONTEXT = fixedBytes('context', 32);

async function inIteration(exchange, work) {
  await exchange.start();
  const result = await work();
  await exchange.commit();
  return result;
}

/** Sends fixed bytes under the name, and resolves to the peer's. */
const swapNonces = (exchange, name) =>
  inIteration(exchange, () => sendBytes(exchange, name, CONTEXT).then(() => receiveBytes(exchange, name, 32)));

test('a seed', () =>
  expect(hex(deriveSeed('Zoë', 12, 0.25, Uint8Array.of(0, 255)))).toMatchInlineSnapshot(
    `"a481f5843417167de74103d5e56340363d8adf6bec01aef3a7ba0f3963cbaf0c"`,
  ));

test('the key of an id in each format', () => {
  const keys = (format, ...texts) => texts.map((text) => new IdFormat(format).keyOf([text].flat()));
  expect(keys('caseless', 'AbC', 'Straße', 'ΟΔΟΣ', 'οδοσ', 'Zoe\u0308', 'İ')).toEqual([
    'abc',
    'strasse',
    'οδος',
    'οδος',
    'zo\u00eb',
    'i\u0307',
  ]);
  expect(keys('number', '0042.0', '+4.2e1', '-0', '-.50', '12e-3', '012345678901234567890123')).toEqual([
    '42',
    '42',
    '0',
    '-0.5',
    '0.012',
    '12345678901234567890123',
  ]);
  expect(keys('email', 'A.b+Tag@Example.ORG', 'Zoë@Bücher.example', 'a@straße.example')).toEqual([
    'a.b+tag@example.org',
    'zoë@xn--bcher-kva.example',
    'a@xn--strae-oqa.example',
  ]);
  expect(keys('phone:gb', '020 7946 0018', '2079460018.0', '001 202 555 0143', '+44 (0)20 7946 0018 ext. 7')).toEqual([
    '+442079460018',
    '+442079460018',
    '+12025550143',
    '+442079460018;ext=7',
  ]);
  expect(keys('exact,number', ['a\0b\x01', '07'], ['a', ''])).toEqual(['a\x01\x01b\x01\x02\x007', '']);
});

describe('matching by OT', () => {
  const itemsFor = (ids, context) => bytesIn(itemsOf(PackedIds.from(ids).page(0), context));

  test('the sizes of the tables', () => {
    const counts = [0, 1, 2000, 32_768, 32_769, 1_000_000, 7_654_321, 100_000_000];
    const all = counts.flatMap((leader) => counts.map((follower) => parametersFor(leader, follower)));
    const numbers = all.flatMap(({ bucketCount, capacity, binCount }) => [
      bucketCount,
      capacity.leader,
      capacity.follower,
      binCount,
    ]);
    expect(parametersFor(1_000_000, 32_769)).toMatchInlineSnapshot(`
      {
        "binCount": 5376,
        "bucketCount": 31,
        "capacity": {
          "follower": 1331,
          "leader": 33719,
        },
      }
    `);
    expect(digest(Int32Array.from(numbers))).toMatchInlineSnapshot(`"56be5df5bfdc34d6"`);
  });

  test('the item and the bins of a short id and a long one', () => {
    const items = itemsFor(['Zoë 007', 'x'.repeat(65)], CONTEXT);
    expect([hex(items), binsOf(items, 4992).join()]).toMatchInlineSnapshot(`
      [
        "aec65e0d3744a6b684fe764ab0ecf3857016c669c2e051188076938a82b10209",
        "1187,2148,4198,158,2564,3386",
      ]
    `);
  });

  test.each(['leader', 'follower'])("the context, on the %s's side", async (role) => {
    const { leader: exchange, follower: peer } = exchangePair();
    const [context, theirs] = await Promise.all([agreeOnContext({ exchange, role }), swapNonces(peer, 'psi_nonce')]);
    const nonces = role === 'leader' ? [theirs, CONTEXT] : [CONTEXT, theirs];
    expect(hex(context)).toBe(hex(deriveSeed('fedbridge psi v2 context', ...nonces)));
  });

  test('the seeds of the base OTs, for a chooser written from the description', async () => {
    await sodium.ready;
    const { leader: chooser, follower: sender } = exchangePair();
    const offering = offerSeeds(sender, CONTEXT, 2);
    const secret = sodium.crypto_core_ristretto255_scalar_reduce(fixedBytes('scalar', 64));
    await chooser.start();
    const offer = await receiveBytes(chooser, 'ot_offer', 32);
    const point = sodium.crypto_scalarmult_ristretto255_base(secret);
    const choices = [point, sodium.crypto_core_ristretto255_add(point, offer)];
    await sendBytes(chooser, 'ot_choices', Buffer.concat(choices));
    const shared = sodium.crypto_scalarmult_ristretto255(secret, offer);
    const [zeros, ones] = await offering;
    expect([hex(zeros.subarray(0, 16)), hex(ones.subarray(16))]).toEqual(
      choices.map((choice, at) =>
        deriveSeed('fedbridge base ot v1', CONTEXT, at, offer, choice, shared).toString('hex', 0, 16),
      ),
    );
  });

  test('a follower written from the description finds its ids, in more buckets than one iteration takes', async () => {
    const { leader, follower } = exchangePair();
    const [ids, claimedCount] = [range(2000).map((row) => String(10_000 + row)), 33 * 32_768];
    const found = intersect(leader, { role: 'leader', ids: PackedIds.from(ids), features: ['psi-ot'], threads: 1 });
    await inIteration(follower, () => sendCount(follower, 'psi_count', claimedCount));
    const context = deriveSeed('fedbridge psi v2 context', await swapNonces(follower, 'psi_nonce'), CONTEXT);
    const { capacity, binCount } = parametersFor(ids.length, claimedCount);
    const receiver = new OprfReceiver(await setUpReceiver(follower, context), binCount);
    const items = itemsFor(ids, context);
    const itemOf = (row) => items.subarray(16 * row, 16 * row + 16);
    // It holds every other id of two buckets. The rest of its list is a claim, which costs it no work.
    const rowsIn = (bucket) =>
      range(ids.length).filter((row) => row % 2 && Math.floor((itemOf(row).readUInt32LE() * 33) / 2 ** 32) === bucket);
    const marks = new Uint8Array(Math.ceil((33 * capacity.leader) / 8));

    async function compare(bucket) {
      const [corrections, tags] = [new Uint8Array(60 * binCount), new Uint8Array(12 * binCount)];
      const own = bucket === 1 || bucket === 32 ? rowsIn(bucket).map(itemOf) : [];
      const table = new Int32Array(binCount);
      placeItems(binsOf(new Uint8Array(Buffer.concat(own)), binCount), table);
      const chosen = new Uint8Array(16 * binCount);
      own.forEach((item, at) => chosen.set(item, 16 * table.indexOf(at)));
      if (own.length > 0) receiver.choose(bucket, chosen, corrections, tags);
      await sendBytes(follower, `ot_corrections_${bucket % 32}`, corrections);
      const theirs = bytesIn(await receiveBytes(follower, `ot_tags_${bucket % 32}`, 36 * capacity.leader));
      for (const bin of own.map((_, at) => table.indexOf(at))) {
        const at = theirs.indexOf(tags.subarray(12 * bin, 12 * bin + 12)) / 12;
        expect(at % 3).toBe(Math.floor((3 * bin) / binCount));
        const place = bucket * capacity.leader + Math.floor(at / 3);
        marks[place >> 3] |= 1 << (place & 7);
      }
    }
    await inIteration(follower, async () => {
      for (const bucket of range(32)) await compare(bucket);
    });
    await inIteration(follower, () => compare(32));
    await inIteration(follower, () => sendBytes(follower, 'psi_shared', marks));
    expect([...(await found).rows]).toEqual([...rowsIn(1), ...rowsIn(32)].sort((a, b) => a - b));
  });

  test('is not used for 1,999 ids in all', async () => {
    const { leader, follower } = exchangePair();
    const stop = new AbortController();
    const options = { role: 'leader', ids: PackedIds.from(['a']), features: ['psi-ot'], signal: stop.signal };
    const ending = intersect(leader, options).catch((error) => error);
    await inIteration(follower, () =>
      sendCount(follower, 'psi_count', 1998).then(() => receiveCount(follower, 'psi_count')),
    );
    await follower.start();
    expect((await follower.receive('psi_points')).shape).toEqual([32]);
    stop.abort();
    await ending;
  });

  test('a count from a sample, with a follower that samples as described', async () => {
    const { leader, follower } = exchangePair();
    const [ids, rate] = [range(1000).map(String), 0.04];
    const options = { ids: PackedIds.from(ids), features: [], threads: 1 };
    const counted = countShared(leader, { ...options, role: 'leader' }, 40);
    const session = await startSession(follower, { ...options, role: 'follower' }, Infinity);
    const items = itemsFor(ids, await agreeOnContext(session));
    const sample = ids.filter((_, row) => items.readUInt32LE(16 * row) < rate * 2 ** 32);
    const length = loadBound(1000, rate);
    const padded = range(length).map((at) => sample[at] ?? `padding ${at}`);
    expect(await countByCurve({ ...session, ids: padded, peerCount: length })).toBe(sample.length);
    expect(await counted).toMatchObject(estimate(sample.length, rate, 1000));
    expect([length, SAMPLE_IDS]).toMatchInlineSnapshot(`
      [
        99,
        50000,
      ]
    `);
  });
});

describe('the encrypted sums', () => {
  // Two chunks, of which the second ends inside a block.
  const ROWS = 32_768 + 5000;
  const secretsOf = (label) => fixedBytes(label, 16_384).map((byte) => byte % 81);
  const [batch, secrets] = [secretsOf('leader'), secretsOf('follower')];
  const matrix = {
    rowCount: ROWS,
    binCounts: [3, 2],
    bins: fixedBytes('bins', 2 * strideOf(ROWS)).map((byte, at) => byte % (at < strideOf(ROWS) ? 3 : 2)),
  };
  const publics = () => publicPolynomials(CONTEXT, 11);

  test('the public polynomials of a seed', () => expect(digest(publics())).toMatchInlineSnapshot(`"fb43a986df80235a"`));

  test.each(['leader', 'follower'])("their seed, on the %s's side", async (role) => {
    const { leader: exchange, follower: peer } = exchangePair();
    const [agreed, theirs] = await Promise.all([agreeOnPolynomials(exchange, role, 4097), swapNonces(peer, 'nonce')]);
    const nonces = role === 'leader' ? [theirs, CONTEXT] : [CONTEXT, theirs];
    expect(digest(agreed)).toBe(digest(publicPolynomials(deriveSeed('fedbridge encrypted sums v1', ...nonces), 3)));
  });

  test('the names and sizes of the messages', () => {
    expect(hintMessages(17).map(({ name, from, to }) => `${name} ${from}-${to}`)).toEqual([
      'hint.0 0-16',
      'hint.1 16-17',
    ]);
    expect(
      chunkMessages(2, ROWS).map(({ name, query, firstRow, byteCount }) => [name, query, firstRow, byteCount]),
    ).toEqual([
      ['query.0', 0, 0, 479_232],
      ['query.1', 0, 32_768, 65_000],
      ['query.2', 1, 0, 479_232],
      ['query.3', 1, 32_768, 65_000],
    ]);
  });

  const replyTo = (chunks) => {
    const parts = chunks.map((chunk, at) => sumChunk({ matrix, secrets, chunk, firstRow: 32_768 * at }));
    return divideByDelta(parts[0].map((_, at) => parts.reduce((sum, part) => sum + part[at], 0) % PRIMES[at & 3]));
  };

  test('what fixed bytes mean as a hint and as a query', () => {
    // Bytes this low keep every residue below its prime.
    const packed = (label, count) => fixedBytes(label, 13 * count).map((byte) => byte & 0x77);
    expect(digest(...makeMasks({ hints: packed('hints', 2 * 4096), batch }))).toMatchInlineSnapshot(
      `"9880a6f37dc70663"`,
    );
    expect(digest(replyTo([packed('query', 4096 + 5000)]))).toMatchInlineSnapshot(`"34553619b5dd7a7f"`);
  });

  // Hints and queries have fresh errors, which the division by Δ removes but for a chance far under 2^-30.
  test('the masks of a hint and the reply to a query, under fixed secrets', () => {
    const columns = matrix.binCounts.flatMap((count, feature) => range(count).map((bin) => ({ feature, bin })));
    const hints = makeHints({ matrix, publics: publics(), secrets, firstColumn: 0, columns });
    expect(digest(...makeMasks({ hints, batch }))).toMatchInlineSnapshot(`"662989445634a8a6"`);
    const pairs = Int32Array.from(fixedBytes('pairs', 2 * ROWS), (byte) => (byte % 127) - 63);
    const query = {
      publics: publics(),
      batch,
      secret: 6,
      pairs,
      groups: fixedBytes('groups', ROWS).map((byte) => byte & 1),
      group: 1,
    };
    expect(digest(replyTo([0, 32_768].map((firstRow) => encryptChunk({ ...query, firstRow }))))).toMatchInlineSnapshot(
      `"12044b2f785622f0"`,
    );
  });

  test('the noise of a key, which a repeated query must get again', () =>
    expect(gaussianPairs(CONTEXT, 4, 1000).join()).toMatchInlineSnapshot(`"-600,478,-188,-693,863,-50,-1527,-721"`));
});

describe('trees', () => {
  test('the largest gradient', () =>
    expect([maxValueFor(100, 0.25), maxValueFor(2_000_000, 0), maxValueFor(1_000_000, 50_000)]).toEqual([63, 33, 49]));

  test('the bins on the high side of each cut', () => {
    const cutsOf = (kind, binCount, hasRest) =>
      range(cutCountOf({ kind, binCount, hasRest }))
        .map((cut) => highBinsOf({ kind, binCount, hasRest }, cut))
        .map(({ first, end }) => range(end).slice(first).join(''));
    expect(cutsOf('ordered', 4, false)).toEqual(['123', '23', '3']);
    expect(cutsOf('ordered', 4, true)).toEqual(['12', '2', '123', '23', '3']);
    expect(cutsOf('category', 3, true)).toEqual(['0', '1', '2']);
    expect(cutsOf('category', 2, false)).toEqual(['0']);
  });

  test('the refusal of a cut, as it is sent and as it is read', async () => {
    const { leader, follower, sent } = exchangePair();
    const [cut, left] = [{ feature: 0, index: 2 }, Int32Array.of(0, 1)];
    const layouts = [{ kind: 'ordered', binCount: 4, hasRest: false }];
    const answering = answerWithBits(follower, layouts, 1, async (refused) => ({ refused, left }));
    expect([await askForBits(leader, [cut], 8), await answering]).toEqual([{ refused: cut, left }, false]);
    expect(sent.at(-1)).toEqual({
      from: 'follower',
      name: 'bits.0',
      tensor: { dtype: 'int32', shape: [2], data: left },
    });
  });

  test("the names by which a server's budget knows the cuts", async () => {
    const features = [
      { encoding: { method: 'number' } },
      { encoding: { method: 'position', vocabulary: ['b', 'a', 'c'] } },
    ];
    const bins = [
      { kind: 'ordered', binCount: 3, hasRest: true, edges: [2.5], missingBin: 2 },
      { kind: 'category', binCount: 3, hasRest: true, edges: [0.5, 1.5], missingBin: 0 },
    ];
    const names = [];
    const cuts = new SharedCuts({ admitCut: (_, name) => void names.push(name) }, { features, bins });
    for (const feature of range(2)) for (const index of range(3)) await cuts.refusalOf({ feature, index });
    expect(names).toMatchInlineSnapshot(`
      [
        "is above 2.5",
        "is above 2.5, or missing",
        "is missing",
        "is "b"",
        "is "a"",
        "is none of 2 categories (facdde7abf1eac5b)",
      ]
    `);
  });

  // A checkpoint holds only the numbers of its cuts, and a resumed run finds the bins again.
  test('the bins of more rows than are sampled, of repeated values, and of rare categories', () => {
    const fit = (fitter, count, valueOf) => {
      const values = Float64Array.from({ length: count }, (_, row) => valueOf((row * 7919) % 100_003));
      for (const part of [values.subarray(0, 100), values.subarray(100)]) fitter.add(part);
      const { binCount, hasRest, edges, missingBin } = fitter.finish();
      return `${binCount} ${hasRest} ${missingBin}: ${edges.join(' ')}`;
    };
    const limits = { maxBins: 6, minRows: 3 };
    expect([
      fit(new OrderedFitter(limits, 80_000), 80_000, (n) => (n % 10 ? n / 7 : NaN)),
      fit(new OrderedFitter(limits, 500), 500, (n) => (n % 3 ? 0 : (n % 41) / 10 - 1)),
      fit(new CategoryFitter(limits, 9), 200, (n) => Math.clz32(n) - 15),
    ]).toMatchInlineSnapshot(`
      [
        "7 true 6: 2379.5 4759.2001953125 7172.4 9555.900390625 11918.6",
        "6 false 1: -0.25 0.05000000074505806 0.75 1.65 2.35",
        "6 true 0: 0.5 1.5 2.5 3.5 4.5",
      ]
    `);
  });
});

describe('networks', () => {
  test('the schedule that is chosen for a number of rows', () => {
    const features = ['choose batchSize', 'choose lr', 'choose pipelineDepth', 'choose codec', 'choose patience'];
    const chosen = (offered, ...counts) => {
      const { batchSize, lr, pipelineDepth, codec, patience } =
        chooseSizes(
          offered,
          counts.map((trainCount) => ({ trainCount })),
          100,
        ) ?? {};
      return [batchSize, lr, pipelineDepth, codec, patience].map((size) => size ?? '-').join(' ');
    };
    expect([
      ...[19_999, 20_000, 38_399, 38_400, 100_000, 5_000_000].map((count) => chosen(features, count)),
      chosen(features, 60_000, 0, 50_000),
      chosen(features, ...Array(500).fill(200)),
      chosen(features.slice(1), 100_000),
      chosen(features.slice(0, 4), 100_000),
    ]).toMatchInlineSnapshot(`
      [
        "- - - - -",
        "254 0.006 1 - 10",
        "256 0.006 1 - 10",
        "512 0.0085 12 bf16 10",
        "1021 0.01 12 bf16 4",
        "4096 0.01 12 bf16 3",
        "1024 0.01 12 bf16 4",
        "1024 0.0053 1 - 4",
        "- 0.0037 1 - 4",
        "- - - - -",
      ]
    `);
  });

  test('the steps at which several workers drain their pipeline', () =>
    expect([pipelineOf(3, 2), pipelineOf(3, 1), pipelineOf(1, 2)].map(({ drainsEvery }) => drainsEvery)).toEqual([
      48,
      undefined,
      undefined,
    ]));
});
