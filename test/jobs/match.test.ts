import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { match, predict, train } from '../../src/index.js';
import { Iterations } from '../../src/link/bridge/iterations.js';
import { commandPair, readJson, ROLES } from '../support/cli.js';
import { scratch, scratchFile } from '../support/scratch.js';
import { customers, resultOf, writeTables } from '../support/tables.js';
import { aloneFailure, attempt, expectError, predictBoth, scoring, trainBoth } from './support.js';

const party = (content, options) => ({
  data: scratchFile(content),
  out: path.join(scratch(), 'shared.csv'),
  ...options,
});
const written = ({ out }) => fs.readFileSync(out, 'utf8');
const LISTS = ['id,note\nc,"not ""read"""\na,?\nb,1\n', 'id\nb\nd\ne\nc\n'];
const parties = (options) => ({ leader: party(LISTS[0], options), follower: party(LISTS[1], options) });

describe('match', () => {
  it('prints the counts, and writes the shared ids', async () => {
    const { leader, follower } = parties();
    const ends = await (await commandPair({ command: 'match', leader: { ...leader, json: true }, follower })).finish();
    expect(ends.leader.stdout).toBe('{"own":3,"peer":4,"shared":2}\n');
    expect(ends.follower.stdout).toBe(`Own ids:    4\nPeer's ids: 3\nShared:     2, in ${follower.out}\n`);
    expect([leader, follower].map(written)).toEqual(['id\nb\nc\n', 'id\nb\nc\n']);
  });

  it("writes each party's own spelling under its own names, in one order", async () => {
    const leader = party('Tel,month\n020 7946 0018,2\n+1 202 555 0123,01\n020 7946 0018,1\n', {
      idColumn: 'tel,month',
    });
    const follower = party('m;phone\n1.0;+44 20 7946 0018\n1;(202) 555-0123\n', { idColumn: 'phone,m' });
    const ends = await attempt(match, {
      leader: { ...leader, idFormat: 'phone:GB,number' },
      follower: { ...follower, idFormat: 'phone:US,number' },
    });
    expect(ends.leader).toEqual({ own: 3, peer: 2, shared: 2 });
    expect(written(leader)).toBe('Tel,month\n+1 202 555 0123,01\n020 7946 0018,1\n');
    expect(written(follower)).toBe('phone,m\n(202) 555-0123,1\n+44 20 7946 0018,1.0\n');
  });

  it('quotes what it must, and says when it has kept an id from being a formula', async () => {
    const content = 'id\n-xY_9\n"a,""b"""\n=HYPERLINK(1)\nZoe\u0308\n';
    const [leader, follower] = [party(content), party(content)];
    const { logs } = await attempt(match, { leader, follower });
    expect(written(leader)).toBe(`id\n-xY_9\n'=HYPERLINK(1)\nZoe\u0308\n"a,""b"""\n`);
    expect(logs.leader).toMatch(/warn: .* a ' was put before 1 id /);
  });

  it('takes no shared id for a result, and describes the ids', async () => {
    const [leader, follower] = [party('id\n007\n008\n'), party('id\n7\n8\n')];
    const ends = await attempt(match, { leader, follower });
    expect([ends.leader, written(leader)]).toEqual([{ own: 2, peer: 2, shared: 0 }, 'id\n']);
    expect(ends.logs.leader).toMatch(/warn: No ids are shared.*2 with leading zeros/);
  });

  it('only counts, if both ask for that', async () => {
    const ends = await attempt(match, parties({ out: undefined, countOnly: true }), { leader: { exact: true } });
    expect([ends.leader, ends.follower]).toEqual([
      { own: 3, peer: 4, shared: 2 },
      { own: 4, peer: 3, shared: 2 },
    ]);
  });

  it.each([
    [{ countOnly: true, out: undefined }, /match --count-only, and the follower has match\./],
    [{ idFormat: 'caseless' }, /match --id-format caseless/],
    [{ idColumn: 'id,note' }, /match --id-column \(2 columns\)/],
  ])('ends on both sides if only one gives %j', async (leader, message) => {
    const ends = await attempt(match, parties(), { leader });
    for (const role of ROLES) expect(ends[role].message).toMatch(message);
  });

  it.each(ROLES)("writes nothing on either side below the %s's minimum", async (role) => {
    const files = parties();
    const ends = await attempt(match, files, { [role]: { minOverlap: 3 } });
    for (const each of ROLES) {
      expectError(ends[each], 'MISMATCH', new RegExp(`${role}'s --min-overlap is 3`));
      expect(fs.existsSync(files[each].out)).toBe(false);
    }
  });

  it.each([
    ['leader', { countOnly: true }, /leave out --out/],
    ['leader', { data: undefined }, /needs --data/],
    ['leader', { out: '/no/such/dir/shared.csv' }, /Cannot write --out/],
    ['follower', { exact: true }, /--exact is for the leader/],
  ])('as %s refuses %j at once', async (role, options, message) => {
    expectError(await aloneFailure(match, role, parties(options)), 'INVALID_ARGUMENT', message);
  });
});

describe('train and predict', () => {
  const SHORT = { leader: { epochs: 1, batchSize: 256 } };

  it('give the same bytes by either protocol', async () => {
    const rows = customers({ count: 1100 });
    const send = vi.spyOn(Iterations.prototype, 'send');
    const run = async (options) => {
      const tables = writeTables(rows.slice(0, 1050), { follower: { rows: rows.slice(100).toReversed() } });
      send.mockClear();
      await trainBoth(tables, SHORT, options);
      return { tables, result: resultOf(tables), usedOt: send.mock.calls.some(([name]) => name === 'ot_offer') };
    };
    // A party whose limit is too low for OT extension does not offer it.
    const [byOt, byCurve] = [await run(), await run({ follower: { maxTensorBytes: 2 ** 20 } })];
    expect([byOt.usedOt, byCurve.usedOt]).toEqual([true, false]);
    expect(byOt.result).toEqual(byCurve.result);
    const plan = fs.readFileSync(path.join(byOt.tables.leader.out, 'checkpoints', 'plan.ckpt'), 'latin1');
    expect(plan).toMatch(/^\{"formatVersion":2,/);
    expect((await predictBoth(byOt.tables)).leader.scored).toBe(950);
    expect(send.mock.calls.map(([name]) => name)).toContain('ot_offer');
  });

  it('remember the id columns and their format, and warn of a kind of id that never matched', async () => {
    const rows = customers().map((row, i) => ({ ...row, month: i % 2, id: `c${i >> 1}` }));
    const tables = writeTables(rows, {
      leader: {
        rows: rows.map((row) => ({ ...row, id: row.id.toUpperCase() })),
        columns: ['id', 'month', 'label', 'tenure'],
      },
      follower: {
        rows: rows.map((row, i) => (i < 10 ? { ...row, month: `0${row.month}` } : row)),
        columns: ['month', 'id', 'spending'],
      },
    });
    const { logs } = await trainBoth(tables, SHORT, { idColumn: 'id,month', idFormat: 'caseless' });
    expect(logs.follower).toMatch(/warn: None of the 10 ids with leading zeros is shared/);
    expect(readJson(tables.leader.out, 'preprocess.json')).toMatchObject({ formatVersion: 2, idFormat: 'caseless' });

    const { text, leader } = await predictBoth(tables);
    expect([leader.scored, text]).toEqual([90, expect.stringMatching(/^id,month,prediction,score\nC0,0,,\n/)]);
    const out = path.join(scratch(), 'scores.csv');
    const ends = await attempt(predict, scoring(tables), { leader: { out, idFormat: 'exact' } });
    for (const role of ROLES) expect(ends[role].message).toMatch(/--id-format caseless/);
    const changed = await aloneFailure(train, 'leader', tables, SHORT, { idColumn: 'id,month' });
    expect(changed.message).toMatch(/--id-format \("caseless" then/);
  });
});
