import fs from 'node:fs';
import path from 'node:path';
import { Writable } from 'node:stream';
import { expect, it } from 'vitest';
import { FedbridgeError, predict, train } from '../../src/index.js';
import { unpackBundle } from '../../src/run/store/bundle.js';
import { ROLES } from '../support/cli.js';
import { fixture } from '../support/scratch.js';
import { customers, resultOf, writeTables } from '../support/tables.js';
import { QUICK, aloneFailure, attempt, checkpointsOf, expectError, scoring, sharedRun, trainBoth } from './support.js';

const trained = sharedRun(QUICK);

it("an empty first block does not make a party's first weights public", async () => {
  const seeds = [];
  for (const seed of [0, 1]) {
    const tables = writeTables(customers({ seed }), { blockRows: 50 });
    for (const role of ROLES) fs.writeFileSync(path.join(tables[role].data, 'a.csv'), '');
    await trainBoth(tables, QUICK);
    seeds.push(
      unpackBundle(fs.readFileSync(path.join(tables.follower.out, 'checkpoints', 'plan.ckpt'))).value.privateSeed,
    );
  }
  expect(seeds[0]).not.toBe(seeds[1]);
});

it('--label-epsilon refuses an id that two blocks share', async () => {
  const tables = writeTables([...customers(), ...customers()], { blockRows: 100 });
  expectError(
    await aloneFailure(train, 'leader', tables, QUICK, { labelEpsilon: 1 }),
    'INVALID_ARGUMENT',
    /repeats an id/,
  );
});

it("Fedlearner's evaluation leaves a run of our own protocol alone", async () => {
  const before = resultOf(trained);
  const own = {
    out: trained.follower.out,
    data: fixture('parity', 'follower.csv'),
    model: fixture('parity', 'follower.onnx'),
  };
  const error = await aloneFailure(train, 'follower', QUICK, { mode: 'eval', follower: own });
  expectError(error, 'INVALID_ARGUMENT', /trained in fedbridge's own protocol/);
  expect(resultOf(trained)).toEqual(before);
});

it('a follower that has taken on more epochs does not call itself finished when it loses the leader', async () => {
  const tables = writeTables();
  await trainBoth(tables, QUICK);
  const observe = ({ kind }) => {
    if (kind === 'step') throw new FedbridgeError('PEER_LOST', 'Gone.');
  };
  const leader = { epochs: 4, resetLimit: 0, observe };
  const ends = await attempt(train, tables, {
    ...QUICK,
    epochs: undefined,
    leader,
    follower: { startTimeoutMs: 4000 },
  });
  expectError(ends.follower, 'START_TIMEOUT', /Waited 4 s/);
});

it('going back past several checkpoints is said aloud', async () => {
  const tables = writeTables();
  await trainBoth(tables, QUICK, { checkpointEvery: 3 });
  for (const file of checkpointsOf(tables.follower)) fs.rmSync(file);
  const { logs } = await trainBoth(tables, QUICK, { checkpointEvery: 3 });
  expect(logs.leader).toMatch(/warn: The peer lacks the checkpoints of steps 9, 10, so the run goes back to step 0/);
});

it('--fresh deletes nothing until both parties have agreed to start over', async () => {
  const tables = writeTables();
  await trainBoth(tables, QUICK);
  const before = resultOf(tables);
  expectError(await aloneFailure(train, 'leader', tables, QUICK, { fresh: true }), 'START_TIMEOUT', /did not come/);
  expectError((await attempt(train, tables, QUICK, { leader: { fresh: true } })).leader, 'MISMATCH', /without --fresh/);
  expect((await trainBoth(tables, QUICK)).logs.leader).toMatch(/is finished/);
  expect(resultOf(tables)).toEqual(before);
});

it('a misspelt option is refused', async () => {
  expectError(
    await aloneFailure(train, 'leader', writeTables(), { labelEpsilom: 1 }),
    'INVALID_ARGUMENT',
    /"labelEpsilom"/,
  );
  expectError(
    await aloneFailure(predict, 'leader', scoring(trained), { tlsCert: 'a.crt' }),
    'INVALID_ARGUMENT',
    /"tlsCert"/,
  );
});

it('predictions for a broken stream fail, and those for a stuck one can be aborted', async () => {
  const broken = new Writable().destroy();
  expectError(
    (await attempt(predict, scoring(trained), { leader: { out: broken } })).leader,
    'STORAGE_FAILED',
    /predictions/,
  );

  const stop = new AbortController();
  const stuck = new Writable({ write: () => stop.abort() });
  const ends = await attempt(predict, scoring(trained), { leader: { out: stuck, signal: stop.signal } });
  expectError(ends.leader, 'ABORTED', /aborted/);
});
