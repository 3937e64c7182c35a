import fs from 'node:fs';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { Bridge, predict, train } from '../../src/index.js';
import { flipLabels } from '../../src/methods/network/privacy/label-protection.js';
import * as labelsDigest from '../../src/methods/network/privacy/labels-digest.js';
import { ROLES } from '../support/cli.js';
import { faultProxy } from '../support/proxy.js';
import { scratchFile } from '../support/scratch.js';
import { customers, filesIn, resultOf, writeTables } from '../support/tables.js';
import { QUICK, aloneFailure, attempt, expectError, predictBoth, scoring, trainBoth } from './support.js';

function wiretap() {
  const pieces = [];
  const proxy = faultProxy({ onData: (bytes) => pieces.push(bytes) });
  return { proxy, heard: () => Buffer.concat(pieces).toString('latin1') };
}

const secretsOf = (rows) =>
  [...new Set(rows.flatMap((row) => Object.entries(row).flat()))].filter((text) => text.length > 5);

describe('the bytes between the parties hold no id, cell, label or column name', () => {
  it.each(['psi', 'ordered'])('in training after %s, and in predicting', async (align) => {
    const { proxy, heard } = wiretap();
    const tables = writeTables();
    await trainBoth(tables, QUICK, { align, proxy });
    await predictBoth(tables, tables, { proxy });
    const bytes = heard();
    expect(bytes).toContain('activation_grad');
    expect([...secretsOf(customers()), tables.leader.out].filter((text) => bytes.includes(text))).toEqual([]);
  });

  it('when a party fails on its data', async () => {
    const { proxy, heard } = wiretap();
    const rows = customers().map((row, at) => (at === 70 ? { ...row, spending: 'confidential' } : row));
    const { leader, follower } = await attempt(train, writeTables(rows, { blockRows: 50 }), QUICK, { proxy });
    expectError(follower, 'INVALID_DATA', /spending.*confidential/);
    expectError(leader, 'PEER_FAILED', /its data could not be used/);
    expect(secretsOf(rows).filter((text) => heard().includes(text))).toEqual([]);
  });

  it('when no ids are shared, though each is told the form of its own', async () => {
    const { proxy, heard } = wiretap();
    const tables = writeTables(customers({ count: 20 }), { follower: { rows: customers({ count: 30, seed: 1 }) } });
    const ends = await attempt(train, tables, { proxy });
    expectError(ends.leader, 'MISMATCH', /the leader has 20 and the follower 30. The ids here are/);
    expectError(ends.follower, 'MISMATCH', /the follower has 30 and the leader 20. The ids here are/);
    expect(heard()).not.toContain('customer');
  });
});

describe('under label privacy', () => {
  /** Leaves out the blinded ids and the run's id, which are random. */
  async function sentWhile(work) {
    const sent = new Map();
    const { send } = Bridge.prototype;
    const spy = vi.spyOn(Bridge.prototype, 'send').mockImplementation(function (name, tensor) {
      const { data } = tensor;
      const bytes = Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('latin1');
      if (!sent.has(this)) sent.set(this, []);
      sent.get(this).push([name, /^ids_(blinded|proof)$/.test(name) ? '' : bytes.replace(/"newRunId":"\w+"/, '')]);
      return send.call(this, name, tensor);
    });
    onTestFinished(() => spy.mockRestore());
    await work();
    spy.mockRestore();
    return [...sent.values()].find((messages) => messages.some(([name]) => name === 'activation_grad'));
  }

  it('the follower receives the same from two label files whose flipped labels agree', async () => {
    const [rows, classes, epsilon] = [customers(), ['churned', 'stayed'], 0.5];
    // The flips follow from the labels, so two such files can be made only with their digest held still.
    vi.spyOn(labelsDigest, 'digestLabels').mockResolvedValueOnce('held').mockResolvedValueOnce('held');
    const flipsOf = (secret) => {
      const options = { secret: Buffer.from(secret), epsilon, classCount: 2, labelsDigest: 'held' };
      return flipLabels(
        new Float32Array(rows.length),
        rows.map(({ id }) => id),
        options,
      );
    };
    const secrets = ['a'.repeat(32), 'b'.repeat(32)];
    const received = [];
    const labelFiles = [];
    for (const secret of secrets) {
      const flips = flipsOf(secret);
      const own = rows.map((row, at) => ({ ...row, label: classes[classes.indexOf(row.label) ^ flips[at]] }));
      const leader = { labelEpsilon: epsilon, secretFile: scratchFile(secret, 'secret') };
      const settings = { ...QUICK, epochs: undefined, batchSize: 40, lr: 0.1, checkpointEvery: 5, leader };
      received.push(await sentWhile(() => trainBoth(writeTables(own), settings)));
      labelFiles.push(own.map(({ label }) => label));
    }
    expect(labelFiles[1]).not.toEqual(labelFiles[0]);
    expect(received[0].filter(([name]) => name === 'verdict').length).toBeGreaterThan(10);
    expect(received[1]).toEqual(received[0]);
  });

  /** The label that the follower can read off each row's gradient, up to which class is which. */
  async function labelsSeen(rows, secretFile) {
    const settings = { ...QUICK, epochs: 1, batchSize: rows.length, shuffle: false, validFraction: 0 };
    const sent = await sentWhile(() =>
      trainBoth(writeTables(rows), settings, { leader: { labelEpsilon: 1, secretFile } }),
    );
    const bytes = Buffer.from(sent.find(([name]) => name === 'activation_grad')[1], 'latin1');
    const gradients = new Float32Array(new Uint8Array(bytes).buffer);
    const width = gradients.length / rows.length;
    return rows.map((_, row) => Math.sign(gradients[row * width]));
  }

  it('the rows that differ between two runs with one secret are not those whose labels changed', async () => {
    const [rows, secretFile] = [customers({ count: 400 }), scratchFile('s'.repeat(32), 'secret')];
    const changed = rows.with(7, { ...rows[7], label: rows[7].label === 'stayed' ? 'churned' : 'stayed' });
    const [before, after] = [await labelsSeen(rows, secretFile), await labelsSeen(changed, secretFile)];
    // Independent flips, each with the chance 0.27, differ in 39% of the rows.
    expect(before.filter((sign, row) => sign !== after[row]).length / rows.length).toBeCloseTo(0.39, 0.8);
  });

  it.each([{ labelEpsilon: 1 }, { labelNoise: 5 }])(
    '%o repeats itself after --fresh, and differs with another secret',
    async (leader) => {
      const [tables, elsewhere] = [writeTables(), writeTables()];
      await trainBoth(tables, QUICK, { leader });
      const first = resultOf(tables);
      await trainBoth(tables, QUICK, { leader, fresh: true });
      await trainBoth(elsewhere, QUICK, { leader });
      expect(resultOf(tables)).toEqual(first);
      expect(resultOf(elsewhere).follower).not.toBe(first.follower);
    },
  );
});

it('keeps a run to its owner', async () => {
  const tables = writeTables();
  await trainBoth(tables, QUICK, { leader: { labelNoise: 1 } });
  for (const { out } of Object.values(tables)) {
    expect(fs.statSync(out).mode & 0o777).toBe(0o700);
    expect(filesIn(out).filter((file) => fs.statSync(file).mode & 0o077)).toEqual([]);
  }
});

describe('--min-overlap', () => {
  const few = customers({ count: 20 });

  it.each(['psi', 'ordered'])('refuses too few rows after %s, and takes enough', async (align) => {
    const ends = await attempt(train, writeTables(few), QUICK, { align, follower: { minOverlap: 21 } });
    for (const role of ROLES) expectError(ends[role], 'MISMATCH', /--min-overlap/);
    const byLeader = await attempt(train, writeTables(few), QUICK, { align, leader: { minOverlap: 21 } });
    for (const role of ROLES) expectError(byLeader[role], 'MISMATCH', /leader's --min-overlap/);
    await trainBoth(writeTables(few), QUICK, { align, minOverlap: 20 });
  });

  it('holds in predicting, and is refused where it could not', async () => {
    const tables = writeTables();
    await trainBoth(tables, QUICK);
    const own = { leader: { out: scratchFile('') }, follower: { minOverlap: 21 } };
    const ends = await attempt(predict, scoring(tables, writeTables(few)), own);
    for (const role of ROLES) expectError(ends[role], 'MISMATCH', /--min-overlap/);
    const blocks = scoring(tables, writeTables(few, { blockRows: 10 }));
    expectError(await aloneFailure(predict, 'follower', blocks, own), 'INVALID_ARGUMENT', /joined already/);
  });
});
