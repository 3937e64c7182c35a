import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { writeReport } from '../../src/observe/report/write-report.js';
import { MiB } from '../link/transport/support.js';
import { multiclass, writeRun } from '../observe/made-up-runs.js';
import { connectPair, sameBytes } from '../support/pair.js';
import { scratch } from '../support/scratch.js';

test('a 256 MiB tensor passes with the default limits', async () => {
  const { leader, follower } = await connectPair();
  const tensor = { dtype: 'uint8', shape: [256, MiB], data: Buffer.alloc(256 * MiB, 'a period of 23 bytes...') };
  await Promise.all([leader.start(), follower.start(), leader.send('x', tensor)]);
  expect(sameBytes(await follower.receive('x'), tensor)).toBe(true);
});

test('the report of a million steps, with thousands of columns and hundreds of classes, stays small', async () => {
  const names = (length) => Array.from({ length }, (_, index) => `name${index}`);
  const chart = { kind: 'confusion', classes: names(300), counts: names(300).map(() => Array(300).fill(1)) };
  const dir = writeRun(scratch(), { ...multiclass, steps: 1e6, epochs: 1e4, columns: names(5000), chart });
  await writeReport(dir);
  const html = fs.readFileSync(path.join(dir, 'report.html'), 'utf8');
  expect(html.length).toBeLessThan(60_000);
  expect(html).toMatch(/>1M<[^]*The 10 commonest of 300 classes[^]*and 4,880 more/);
});
