// What crosses the link, and what each party does with a peer that breaks the rules. The two Learners are joined in memory.
import fs from 'node:fs';
import path from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { FedbridgeError } from '../../../src/core/errors.js';
import { silentLogger } from '../../../src/core/logger.js';
import { Source } from '../../../src/data/table/source.js';
import { train } from '../../../src/index.js';
import { prepareTrees } from '../../../src/methods/trees/trainer.js';
import { Ledger } from '../../../src/methods/trees/wire/ledger.js';
import { Cut } from '../../../src/protocol/cut.js';
import { CheckpointStore } from '../../../src/run/store/checkpoint-store.js';
import { startingProgress } from '../../../src/run/training/progress.js';
import { Recorder } from '../../../src/run/training/recorder.js';
import { abortedAt, attempt, trainBoth } from '../../jobs/support.js';
import { ROLES } from '../../support/cli.js';
import { exchangePair, mangled } from '../../support/exchange-pair.js';
import { scratch } from '../../support/scratch.js';
import { patchyCustomers, TREES, treeTables } from './support.js';

/** Plans a run as the job does, and returns a function that takes its rounds from the start over a wire in memory. */
async function planned(rows, follower = {}, out = undefined) {
  const tables = treeTables(rows);
  await trainBoth(tables, TREES, { leader: { trees: 1, bins: 3, depth: 2 }, follower });
  const parties = {};
  for (const role of ROLES) {
    const source = await Source.open(tables[role].data, { labelColumn: role === 'leader' ? 'label' : undefined });
    parties[role] = { source, plan: await new CheckpointStore(tables[role].out, silentLogger).readPlan() };
  }
  return async (rounds, tamper) => {
    const wire = exchangePair(tamper);
    const learn = async (role) => {
      const { source, plan } = parties[role];
      plan.value.runId += '+'; // Each time, it is another run.
      const options = { role, out: out ?? scratch(), ...(role === 'follower' && follower) };
      const learner = await prepareTrees({ options, source, logger: silentLogger }, false).load(
        plan,
        new Uint8Array(16),
      );
      const value = { ...startingProgress(), epochs: rounds };
      await learner.train(
        { exchange: wire[role], recorder: new Recorder(value), onSafePoint() {} },
        { value, tensors: {} },
      );
    };
    await Promise.all(ROLES.map(learn));
    return wire.sent;
  };
}

const json = (value) => {
  const data = Buffer.from(JSON.stringify(value));
  return { dtype: 'uint8', shape: [data.length], data };
};
const editedOffer =
  (edit) =>
  (from, name, { data }) =>
    from === 'follower' && name === 'offer' ? json(edit(JSON.parse(Buffer.from(data)))) : undefined;

test('but for the cuts, the sizes of the messages do not depend on the labels', async () => {
  const rareLabels = patchyCustomers().map((row, i) => ({ ...row, label: i % 20 ? 'stayed' : 'churned' }));
  const sizesOf = async (rows) => {
    const sent = (await (await planned(rows))(3)).filter(({ name }) => !name.startsWith('bits.'));
    const sizes = sent.map(({ from, name, tensor }) => [from, name, name === 'cuts' || tensor.data.length]);
    return ROLES.map((role) => sizes.filter(([from]) => from === role));
  };
  expect(await sizesOf(rareLabels)).toEqual(await sizesOf(patchyCustomers()));
});

test('rounds that are taken again, as after a resume, have the same cuts and no ciphertext in common', async () => {
  const take = await planned();
  const [first, again] = [await take(3), await take(3)];
  const hexOf = (sent, pattern) =>
    sent.flatMap(({ name, tensor }) => (pattern.test(name) ? [Buffer.from(tensor.data).toString('hex', 0, 13)] : []));
  expect(hexOf(again, /^(cuts|bits)/)).toEqual(hexOf(first, /^(cuts|bits)/));
  const ciphertexts = hexOf([...first, ...again], /^(query|hint|reply)/);
  expect(new Set(ciphertexts).size).toBe(ciphertexts.length);
  const fromLeader = first.filter(({ from }) => from === 'leader').map(({ name }) => name.split('.')[0]);
  expect(new Set(fromLeader)).toEqual(new Set(['offer', 'task', 'nonce', 'cuts', 'query', 'kept']));
});

test('the follower holds a leader that ignores its limits to them', async () => {
  const withoutLimits = editedOffer((offer) => ({ ...offer, maxCuts: 0, maxQueries: 0 }));
  await expect((await planned(undefined, { maxCuts: 1 }))(20, withoutLimits)).rejects.toThrow(
    /asked for more cuts of f\d than the 1 of the follower's --max-cuts/,
  );
  await expect((await planned(undefined, { maxQueries: 5 }))(3, withoutLimits)).rejects.toThrow(
    /asked more queries than the 5 of the follower's --max-queries/,
  );
});

test('the limits count across resumes and crashes, and new runs', async () => {
  const file = path.join(scratch(), 'disclosures.jsonl');
  const open = (bins, maxCuts = 2) => Ledger.open(file, bins, { maxCuts, maxQueries: 10 });
  const first = await open('one');
  first.admitQueries(0, 8);
  for (const index of [4, 5]) first.admitCut({ feature: 0, index });
  fs.appendFileSync(file, '{"firstQuery":8,"que');
  const resumed = await open('one');
  resumed.admitCut({ feature: 0, index: 5 });
  expect(() => resumed.admitCut({ feature: 0, index: 6 })).toThrow(/--max-cuts/);
  resumed.admitQueries(2, 8);
  expect(await open('one')).toMatchObject({ queries: 10, repeatedQueries: 6 });
  expect(() => resumed.admitQueries(2, 8)).toThrow(/repeated more queries after resuming/);
  await expect(open('two')).rejects.toThrow(/disclosed cuts in a run with other rows or bins/);
  const unasked = await open('two', 0);
  expect(() => unasked.admitQueries(0, 1)).toThrow(/--max-queries/);
});

test("a leader that starts over before any checkpoint gets no new cuts, but for the follower's own --fresh", async () => {
  const settings = [treeTables(), TREES, { leader: { trees: 3, checkpointEvery: 100 } }];
  const otherBins = { leader: { bins: 5 } };
  await attempt(train, ...settings, abortedAt(2));
  const refused = await attempt(train, ...settings, otherBins);
  for (const role of ROLES) expect(refused[role].message).toMatch(/beyond its --max-cuts.*--fresh/);
  const { follower } = await trainBoth(...settings, otherBins, { fresh: true });
  expect(follower.disclosure).toMatchObject({ queries: 12, repeatedQueries: 0 });
});

test('a follower that was started with --fresh keeps its counts when the leader begins another run', async () => {
  const take = await planned(undefined, { fresh: true, maxQueries: 6 }, scratch());
  await take(3);
  await take(3);
  await expect(take(3)).rejects.toThrow(/repeated more queries/);
});

test('each message is checked for its range', async () => {
  const take = await planned();
  const numbers = (...values) => ({
    dtype: 'uint8',
    shape: [4 * values.length],
    data: new Uint8Array(Uint32Array.from(values).buffer),
  });
  /** Replaces the message each time but the first. The first list of cuts is that of a resume, which is empty. */
  const later = (target, tensor, seen = 0) => (_, name) => (name === target && seen++ > 0 ? tensor : undefined); // prettier-ignore
  const cases = [
    [later('cuts', numbers(3, 0)), /malformed cut/],
    [later('cuts', numbers(1, 5)), /malformed cut/],
    [later('cuts', numbers(0, 0, 1, 0)), /malformed list of cuts/],
    [later('kept', { dtype: 'int32', shape: [1], data: Int32Array.of(3) }), /malformed number of rounds/],
    [(_, name, { data }) => void (name === 'reply.0' && data.fill(0)), /malformed histogram/],
    [(_, name) => (name === 'task' ? json({ logitCount: 0 }) : undefined), /malformed task/],
    [editedOffer((offer) => ({ ...offer, names: ['one'] })), /malformed offer/],
    [
      editedOffer((offer) => ({ ...offer, layouts: [{ kind: 'ordered', binCount: 1, hasRest: true }] })),
      /malformed offer/,
    ],
    [editedOffer((offer) => ({ ...offer, noise: 1e9 })), /could overflow/],
  ];
  for (const [tamper, pattern] of cases) await expect(take(2, tamper)).rejects.toThrow(pattern);
});

test('a mangled message ends the run with a stated error or not at all', async () => {
  const take = await planned();
  const sent = await take(1);
  const property = fc.asyncProperty(fc.nat(sent.length - 1), fc.nat(), async (position, seed) => {
    let count = 0;
    const end = await take(1, (_, __, tensor) => (count++ === position ? mangled(tensor, seed) : tensor)).catch(
      (error) => error,
    );
    // The last is how the wire in memory says that the peer left a tensor out.
    return (
      Array.isArray(end) ||
      (end instanceof FedbridgeError && end.code === 'PROTOCOL_VIOLATION') ||
      /was not sent/.test(end.message)
    );
  });
  await fc.assert(property, { seed: 2, numRuns: 60 });
});

test.each([
  { dtype: 'uint8', shape: [2, 2], data: Uint8Array.of(0, 1, 2, 0) },
  { dtype: 'uint8', shape: [4, 1], data: new Uint8Array(4) },
  { dtype: 'float32', shape: [2, 2], data: new Float32Array(4) },
])('bits to predict from must be bits: $dtype $shape', async (tensor) => {
  const cut = new Cut({ receive: async () => tensor }, [{ name: 'bits', dtype: 'uint8', shape: [null, 2] }]);
  await expect(cut.receive('activations', 2).bits).rejects.toThrow(/not uint8 \[2, 2\] of 0 and 1/);
});
