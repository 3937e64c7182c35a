import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { lockDirectory } from '../../src/run/control/directory-lock.js';
import { startFixture, startJob } from '../support/fixture-process.js';
import { scratch, scratchFile } from '../support/scratch.js';

const modeOf = (dir) => fs.statSync(dir).mode & 0o777;
const claimsIn = (dir) => fs.readdirSync(path.join(dir, '.live')).filter((name) => name.startsWith('lock-'));

async function lockOfKilledJob() {
  const dir = scratch();
  const job = await startJob(dir);
  job.child.kill('SIGKILL');
  await job.closed;
  return dir;
}

test('makes a new or empty directory private, and leaves the mode of one that holds other things', async () => {
  const [created, empty, used] = [path.join(scratch(), 'a', 'b'), scratch(), path.dirname(scratchFile('x'))];
  for (const dir of [empty, used]) fs.chmodSync(dir, 0o755);
  for (const dir of [created, empty, used]) await (await lockDirectory(dir)).release();
  expect([created, empty, used, path.join(used, '.live')].map(modeOf)).toEqual([0o700, 0o700, 0o755, 0o700]);
});

test('refuses a second job by any path, naming the pid, even while the first is suspended', async () => {
  const dir = scratch();
  const { child } = await startJob(dir);
  const link = path.join(scratch(), 'link');
  fs.symlinkSync(dir, link);
  child.kill('SIGSTOP');
  const message = expect.stringMatching(new RegExp(`in use.*pid ${child.pid}`));
  for (const way of [dir, link]) await expect(lockDirectory(way)).rejects.toMatchObject({ code: 'IN_USE', message });
});

test("takes over from a killed job, even if its pid is now another process's", async () => {
  const dir = await lockOfKilledJob();
  fs.renameSync(path.join(dir, '.live', claimsIn(dir)[0]), path.join(dir, '.live', `lock-${process.ppid}-00`));
  await (await lockDirectory(dir)).release();
  expect(claimsIn(dir)).toEqual([]);
});

test('lets exactly one of many racing calls win', async () => {
  const dir = scratch();
  for (let round = 0; round < 30; round++) {
    const results = await Promise.allSettled(Array.from({ length: 6 }, () => lockDirectory(dir)));
    expect(results.map(({ reason }) => reason?.code).sort()).toEqual([...Array(5).fill('IN_USE'), undefined]);
    await results.find(({ value }) => value).value.release();
  }
});

test("lets exactly one of many processes take a killed job's place", async () => {
  const dir = await lockOfKilledJob();
  const jobs = Array.from({ length: 5 }, () => startFixture('job.js', dir));
  await Promise.all(jobs.map((job) => job.printed(1)));
  expect(jobs.map(({ lines }) => lines[0].split(' ')[0]).sort()).toEqual([...Array(4).fill('IN_USE'), 'ready']);
});

test('tells apart long paths that differ only at the end', async () => {
  const deep = path.join(scratch(), 'é'.repeat(100), 'd'.repeat(200));
  const locks = [await lockDirectory(`${deep}1`), await lockDirectory(`${deep}2`)];
  await expect(lockDirectory(`${deep}1`)).rejects.toMatchObject({ code: 'IN_USE' });
  for (const lock of locks) await lock.release();
  expect(claimsIn(`${deep}1`)).toEqual([]);
});

test('refuses a file, and names the flag', async () => {
  const refusal = { code: 'INVALID_ARGUMENT', message: expect.stringContaining('--out') };
  await expect(lockDirectory(scratchFile('x'))).rejects.toMatchObject(refusal);
});
