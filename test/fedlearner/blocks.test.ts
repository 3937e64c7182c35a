import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, test } from 'vitest';
import { parseCommand } from '../../src/cli/flags/program.js';
import { jobOptionsOf } from '../../src/cli/flags/job-options.js';
import { chooseBlocks, dayOf, wireIdOf } from '../../src/fedlearner/blocks/catalog.js';
import { BlockDealer } from '../../src/fedlearner/blocks/dealer.js';
import { checkLaunchFlags, warnOfLaunchFlags } from '../../src/fedlearner/launch-flags.js';
import { warningsDuring } from '../data/support.js';
import { QUICK, trainBoth } from '../jobs/support.js';
import { scratch } from '../support/scratch.js';
import { memoryLogger } from '../support/pair.js';
import { filesOf, joinOutput } from './support.js';

async function chosen(dir, options, logger = memoryLogger()) {
  return (await chooseBlocks(dir, options, logger)).blockIds.map((id) => wireIdOf(id, options));
}

describe("a data join's blocks", () => {
  const IDS = [
    'ds.partition_0001.00000000.1-9',
    'ds.partition_0000.00000000.2-10',
    'ds.partition_0001.00000001.10-100',
  ];

  test('go by their end times as numbers, after the start date and up to the end date', async () => {
    const dir = joinOutput([...IDS, 'other.partition_0000.00000000.1-2']);
    expect(await chosen(dir, { dataSource: 'ds' })).toEqual(IDS);
    expect(await chosen(dir, { dataSource: 'ds', startDate: 9, endDate: 100 })).toEqual(IDS.slice(1));
    await expect(chosen(dir, { dataSource: 'ds', endDate: 8 })).rejects.toThrow(/No block .* between/);
    await expect(chosen(dir, { dataSource: 'sd' })).rejects.toThrow(/no block of the join "sd". It has those of/);
  });

  test('can be trained on in our own protocol too', async () => {
    const party = (content) => ({ data: joinOutput(IDS, content), out: scratch() });
    const files = { leader: party('label\n0\n1\n'), follower: party('x\n1\n2\n') };
    const { leader } = await trainBoth(files, QUICK, { dataSource: 'ds', startDate: 9, validFraction: 0 });
    expect(leader.rows.train).toBe(4);
  });

  test('draw a warning if one is unfinished, or a date has other digits', async () => {
    const [dir, logger] = [joinOutput(IDS), memoryLogger()];
    fs.rmSync(path.join(dir, 'data_block/partition_0001/ds.partition_0001.00000001.meta'));
    expect(await chosen(dir, { dataSource: 'ds', endDate: 1000 }, logger)).toEqual(IDS.slice(0, 2));
    expect(logger.lines.join()).toMatch(/\.meta.*The date 1000/);
  });
});

test('both dates include the folder of their day, and leave other folders alone', async () => {
  const dir = filesOf({ '20240101/a': '', '20240102/a': '', '20240103/a': '', '20240104/a': '', 'more/a': '' });
  const kept = ['20240102/a', '20240103/a', 'more/a'];
  expect(await chosen(dir, { startDate: 20240102, endDate: 20240103 })).toEqual(kept);
  expect(await chosen(dir, { startDate: 20240101000001, endDate: 20240103235959 })).toEqual(kept);
  await expect(chosen(dir, { startDate: 2024 })).rejects.toThrow(/YYYYMMDD/);
});

describe('the dealer', () => {
  const blockIds = ['20240101', '20240102'].flatMap((day) => [...'abcdef'].map((name) => `${day}/${name}`));
  const dealerOf = (options, turn?) =>
    new BlockDealer({ options: { epochs: 2, ...options }, source: { blockIds } }, turn);
  const dealt = (dealer, count) => Array.from({ length: count }, (_, at) => dealer.deal(at % 3)?.id);

  test.each(['shuffle', 'shuffleInDay'])('gives each block once an epoch under %s, also after a restart', (flag) => {
    const ids = dealt(dealerOf({ [flag]: true }), 25);
    const [first, second] = [ids.slice(0, 12), ids.slice(12, 24)];
    expect([first.toSorted(), second.toSorted(), ids[24]]).toEqual([blockIds, blockIds, undefined]);
    expect(new Set([first, second, blockIds].map(String)).size).toBe(3);
    expect(String(first.map(dayOf)) === String(blockIds.map(dayOf))).toBe(flag === 'shuffleInDay');
    expect(dealt(dealerOf({ [flag]: true }, 7), 18)).toEqual(ids.slice(7));
  });

  test("keeps the slowest worker's place, and gives a lost one's blocks out again", () => {
    const dealer = dealerOf({});
    dealt(dealer, 6);
    dealer.advance(0, 3);
    dealer.advance(2, 5);
    expect(dealer.firstOpenTurn).toBe(1);
    dealer.takeBack(1);
    expect([dealer.firstOpenTurn, ...[0, 0, 0].map((rank) => dealer.deal(rank).turn)]).toEqual([1, 1, 4, 6]);
  });
});

describe("the flags of Fedlearner's launch scripts", () => {
  const optionsOf = (line) => jobOptionsOf(parseCommand(['--role=leader', ...line.split(' ')]));
  const spec = (...workers) => `--cluster-spec=${JSON.stringify({ clusterSpec: { PS: ['ps:1'], Worker: workers } })}`;

  test('are taken as the scripts spell them', async () => {
    const options = optionsOf(
      `--worker --master-addr=:50051 ${spec('w:1')} --server-port=1 --sparse-estimator=False --learning-rate=0.5 ` +
        '--data-source= --data-path=d --data-path-wildcard= --summary-save-steps=9 --shuffle=True --shuffle-in-day=0 ' +
        '--export-model --save-checkpoint-secs=60 --worker-rank=1',
    );
    checkLaunchFlags(options);
    expect(options).toMatchObject({ lr: 0.5, shuffle: true, shuffleInDay: false, exportModel: true, data: 'd' });
    expect(await warningsDuring((logger) => warnOfLaunchFlags(options, logger))).toEqual([
      expect.stringMatching(/^--summary-save-steps has no effect/),
      expect.stringMatching(/^--server-port has no effect/),
      expect.stringMatching(/^--worker-rank 1 was given without --workers/),
    ]);
  });

  test("keep a worker's own addresses", () => {
    const options = optionsOf('--worker --workers=2 --worker-rank=1 --local-addr=10.0.0.1:50051 --peer-addr=their-1');
    expect(options).toMatchObject({ listen: '50051', peer: 'their-1', publicToken: 'test_trainer-1' });
  });

  test.each([
    ['--master', /Rank 0 is this party's master/],
    ['--sparse-estimator=true', /embedding tables in --model/],
    ['--extra-params=a', /give them as flags/],
    ['--load-checkpoint-path=a', /--checkpoint-path/],
    ['--worker --local-worker', /only on joined rows/],
    ['--data-source=ds --data-path=', /needs --data-path/],
    ['--cluster-spec={', /must be JSON/],
    [spec('w:1', 'w:2'), /--workers 2/],
  ])('%s is refused with what to do', (line, advice) => {
    expect(() => checkLaunchFlags(optionsOf(line))).toThrow(advice);
  });
});
