// Every kind of report in Chromium: on a desk, on a phone and on paper.
import fs from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { screen } from '../../src/index.js';
import { writeReport } from '../../src/observe/report/write-report.js';
import { attempt, predictBoth, trainBoth } from '../jobs/support.js';
import { launchChromium } from '../support/browser.js';
import { ROLES } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { customers, writeTables } from '../support/tables.js';

const MARKUP = '<img src=x><b>&amp;';
const LONG_NAME = `${MARKUP}${'_a_very_long_name'.repeat(5)}`;
/** The last is an A4 page within its margins. */
const VIEWS = [
  { media: 'screen', width: 1200 },
  { media: 'screen', width: 360 },
  { media: 'print', width: 718 },
];
let browser;

beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser?.close());

async function reportsOf(task, method) {
  const rows = customers({ count: 1500, task }).map((row, at) => ({
    ...row,
    label: `${task === 'mse' ? '' : MARKUP}${row.label}`,
    [LONG_NAME]: at % 2 ? MARKUP : LONG_NAME,
    latest: at >= 1000,
    spending: row.spending * (at >= 1000 ? 0.6 : 1),
  }));
  const tables = writeTables(rows, {
    leader: { columns: ['id', 'label', 'tenure', 'region', 'latest', LONG_NAME] },
    follower: { columns: ['id', 'spending', 'subscription', LONG_NAME] },
  });
  const dir = scratch();
  const [leader, follower, screening] = [...ROLES, 'screen'].map((name) => path.join(dir, `${name}.html`));
  await trainBoth(tables, method, { leader: { testColumn: 'latest', baseline: true } });
  for (const role of ROLES) await writeReport(tables[role].out);
  await predictBoth(tables, tables, { leader: { report: leader }, follower: { report: follower } });
  await attempt(screen, tables, {
    leader: { out: undefined, report: screening },
    follower: { out: undefined, shareNames: true },
  });
  return [...ROLES.map((role) => path.join(tables[role].out, 'report.html')), leader, follower, screening];
}

test.each([
  ['bce', { method: 'trees', trees: 10 }],
  ['ce', { epochs: 3 }],
  ['mse', { epochs: 3 }],
])('the reports for %s fit every width, load nothing, and keep text as text', async (task, method) => {
  const page = await browser.newPage({ offline: true });
  const requests = [];
  page.on('request', (request) => requests.push(request.url()));
  const files = await reportsOf(task, method);
  for (const [at, file] of files.entries()) {
    await page.goto(pathToFileURL(file).href);
    expect(await page.locator('img, script').count()).toBe(0);
    const text = await page.locator('body').innerText();
    expect(text).toContain(MARKUP);
    expect(text).not.toMatch(/NaN|undefined|Infinity/);
    for (const { media, width } of VIEWS) {
      await page.emulateMedia({ media });
      await page.setViewportSize({ width, height: 800 });
      const overflowing = await page.$$eval('html, section, .tiles div', (boxes) =>
        boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText.slice(0, 40)),
      );
      expect(overflowing, `${file} at ${width}`).toEqual([]);
    }
    expect((await page.pdf({ format: 'A4' })).length).toBeGreaterThan(5000);
    if (process.env.FEDBRIDGE_KEEP_REPORTS)
      fs.copyFileSync(file, path.join(process.env.FEDBRIDGE_KEEP_REPORTS, `${task}-${at}.html`));
  }
  expect(requests).toEqual(files.map((file) => pathToFileURL(file).href));
});
