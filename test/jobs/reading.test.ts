import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import iconv from 'iconv-lite';
import { expect, it } from 'vitest';
import { train } from '../../src/index.js';
import { PROGRAM, expectFailure, run } from '../support/cli.js';
import { scratch, scratchFile } from '../support/scratch.js';
import { QUICK, abortedAt, aloneFailure, attempt, expectError, predictBoth, trainBoth } from './support.js';

const rows = [...Array(100).keys()];
const lines = (header, line) => [header, ...rows.map(line)].join('\n');
const leaderData = () => scratchFile(lines('id,label,a', (i) => `r${i},${i % 2},${i % 7}`));
const CLEAN = lines('id,b,c', (i) => `r${i},${i % 9 ? 1100 + i : ''},${'是否'[i % 2]}`);
const MESSY = iconv.encode(
  lines('id;b;c', (i) => `r${i};${i % 9 ? `1.${100 + i}` : -9999};${'是否'[i % 2]}`),
  'gbk',
);
const FLAGS = { encoding: 'gbk', decimalMark: ',', missing: ['-9999'] };

function piped(content) {
  const fifo = path.join(scratch(), 'pipe');
  execFileSync('mkfifo', [fifo]);
  void fs.promises.writeFile(fifo, content);
  return fifo;
}

it("resumes a run that reads a pipe, and remembers the flags that its columns' meaning depends on", async () => {
  const runOn = (data, flags) => ({
    leader: { data: leaderData(), out: scratch() },
    follower: { data, out: scratch(), ...flags },
  });
  const clean = runOn(scratchFile(CLEAN));
  await trainBoth(QUICK, clean);

  const messy = runOn(piped(MESSY), FLAGS);
  expectError((await attempt(train, QUICK, messy, { checkpointEvery: 2 }, abortedAt(7))).leader, 'ABORTED', /./);
  const changed = await aloneFailure(train, 'follower', QUICK, messy, {
    follower: { data: piped(MESSY), missing: [] },
  });
  expect(changed.message).toMatch(/--data/);
  const { logs } = await trainBoth(QUICK, messy, { follower: { data: piped(MESSY) } });
  expect(logs.follower).toMatch(/resum/i);

  const later = { leader: messy.leader, follower: { data: piped(MESSY) } };
  expect((await predictBoth(messy, later)).text).toBe((await predictBoth(clean, clean)).text);
});

it.each(['-', '/dev/stdin'])('inspects standard input as %s', (name) => {
  const args = [PROGRAM, 'inspect', name, '--encoding', 'gbk', '--decimal-mark', ',', '--missing', '-9999'];
  expect(String(execFileSync(process.execPath, args, { input: MESSY }))).toMatch(/\nb +number.* 12 +1101 to 1198\n/);
});

it('does not launch a job whose data could not be read again', async () => {
  const ending = await run(['launch', '--', 'train', { role: 'leader', data: '-', peer: '127.0.0.1:1' }]);
  expectFailure(ending, 2, /a pipe can be read only once/);
});
