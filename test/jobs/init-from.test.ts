// test/soak/init-from.test.ts has the learning of new categories, and resuming.
import path from 'node:path';
import { expect, it, vi } from 'vitest';
import { SumsFollower } from '../../src/crypto/lwe/sums-follower.js';
import { train } from '../../src/index.js';
import { scratchFile } from '../support/scratch.js';
import { customers, writeTables } from '../support/tables.js';
import { aloneFailure, attempt, expectError, predictBoth, trainBoth } from './support.js';

const startingFrom = ({ leader, follower }) => ({
  leader: { initFrom: leader.out },
  follower: { initFrom: follower.out },
});

it.each([{ epochs: 1 }, { method: 'trees', trees: 2, depth: 2, bins: 4 }])(
  '%j starts as the old model, beside new categories',
  async (method) => {
    const rows = customers({ seed: 1 }).map((row, at) =>
      at % 4 ? row : { ...row, region: 'a-land', subscription: 'a-plan' },
    );
    const [old, next] = [writeTables(), writeTables(rows)];
    await trainBoth(old, method, { align: 'ordered' });
    const { logs } = await trainBoth(next, method, startingFrom(old), { align: 'ordered', lr: 1e-9 });
    expect(logs.leader).toMatch(/"region" has 1 new category/);
    const scoresBy = async (run) => (await predictBoth(run, next)).rows.map(({ score }) => Number(score));
    expect(await scoresBy(next)).toEqual((await scoresBy(old)).map((score) => expect.closeTo(score, 5)));
  },
);

it('gives trees other noise than the run before, on the same rows and secret', async () => {
  const answer = vi.spyOn(SumsFollower.prototype, 'answer');
  const follower = { secretFile: scratchFile('the same secret for every run') };
  async function noiseKeysOf(tables, ...settings) {
    answer.mockClear();
    await trainBoth(tables, { method: 'trees', trees: 1, depth: 1, bins: 4, align: 'ordered', follower }, ...settings);
    return answer.mock.calls.flatMap(([noises]) => noises.map(({ key }) => key.toString('hex')));
  }
  const old = writeTables();
  const [first] = await noiseKeysOf(old);
  expect(await noiseKeysOf(writeTables())).toEqual([first]);
  expect(await noiseKeysOf(writeTables(), startingFrom(old))).toEqual([expect.not.stringContaining(first)]);
});

it('refuses what does not fit the old run, and warns of its model alone', async () => {
  const [old, next] = [writeTables(), writeTables()];
  const quick = { align: 'ordered', epochs: 1 };
  await trainBoth(old, quick);
  const refusal = (...settings) => aloneFailure(train, 'leader', next, startingFrom(old), ...settings);
  expectError(await refusal({ leader: { out: old.leader.out } }), 'INVALID_ARGUMENT', /would overwrite --init-from/);
  expectError(
    await refusal({ leader: { initFrom: next.follower.out } }),
    'INVALID_ARGUMENT',
    /Give --init-from the directory/,
  );
  expectError(await refusal({ method: 'trees' }), 'INVALID_ARGUMENT', /has --method network, and this one trees/);
  expectError(await refusal({ exclude: ['region'] }), 'INVALID_ARGUMENT', /--exclude leaves out "region"/);
  expectError(await refusal({ positiveLabel: 'churned' }), 'INVALID_DATA', /positive label is "stayed"/);
  expectError(
    await refusal(writeTables(customers({ task: 'ce' }))),
    'INVALID_DATA',
    /"\w+", which the run in --init-from does not know/,
  );

  const { logs } = await trainBoth(next, quick, { follower: { model: path.join(old.follower.out, 'model.onnx') } });
  expect(logs.follower).toMatch(/other categories.*--init-from/);
  const mixed = await attempt(
    train,
    writeTables(),
    quick,
    startingFrom({ leader: old.leader, follower: next.follower }),
  );
  expectError(mixed.follower, 'MISMATCH', /disagree on the run in --init-from/);
});
