// The job server's page in Chromium.
import fs from 'node:fs';
import http from 'node:http';
import path from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startServers } from '../server/support.js';
import { launchChromium } from '../support/browser.js';
import { freePorts } from '../support/ports.js';
import { customers } from '../support/tables.js';

const MARKUP = '<img src=x onerror=alert(1)>';

test('the follower signs in, approves, watches, cancels and rejects; other sites and markup get nowhere', async () => {
  const port = await freePorts(2);
  const url = `http://127.0.0.1:${port}`;
  const pair = await startServers({
    rows: customers({ count: 300 }).map((row, at) => ({ ...row, [MARKUP]: at % 7 })),
    follower: {
      table: { columns: ['id', 'spending', MARKUP] },
      dataset: { allow: ['screen', 'trees'], ask: ['network', 'match'] },
      server: { http: port },
    },
  });
  const token = fs.readFileSync(path.join(pair.dirs.follower, 'http-token'), 'utf8');
  const [endless, unwanted] = [await pair.submit('train', '--epochs', 1_000_000), await pair.submit('match')];
  const [screened, trained] = [
    await pair.submit('screen'),
    await pair.submit('train', '--method', 'trees', '--trees', 3),
  ];
  await pair.leader.submit({ dataset: 'loans', peerDataset: MARKUP, command: ['match'] });
  await pair.both(unwanted, 'awaiting-approval');

  const browser = await launchChromium();
  onTestFinished(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1100, height: 800 } });
  const dialogs = [];
  page.on('dialog', (dialog) => (dialogs.push(dialog.message()), dialog.accept()));
  page.on('pageerror', (error) => dialogs.push(error.message));
  const signIn = async (text) => {
    await page.getByLabel('Token').fill(text);
    await page.getByRole('button', { name: 'Sign in' }).click();
  };
  const row = (id) => page.locator(`#job-${id}`);
  const shot = (name) =>
    process.env.SCREENSHOTS && page.screenshot({ path: path.join(process.env.SCREENSHOTS, `${name}.png`) });

  expect((await page.goto(url)).status()).toBe(401);
  await signIn('“a guess”');
  await page.getByText('That token is wrong.').waitFor();
  expect(await page.content()).not.toContain(endless);
  await signIn(token);
  await page.getByText(`on ${MARKUP}`, { exact: true }).waitFor();

  await row(endless).getByRole('button', { name: 'Approve' }).click();
  const progress = () =>
    row(endless)
      .getByText(/training, step/)
      .textContent();
  const earlier = await progress();
  await expect.poll(progress, { timeout: 30_000 }).not.toBe(earlier);
  await pair.both(trained, 'done');
  for (const width of [390, 1100]) {
    await page.setViewportSize({ width, height: 800 });
    await shot(`list-${width}`);
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(width);
  }

  // Another site, even one on this machine, can neither read the page, nor frame it, nor act through it.
  const site = http.createServer((_, response) =>
    response.setHeader('content-type', 'text/html').end(`<iframe src="${url}"></iframe>`),
  );
  await new Promise((resolve) => site.listen(port + 1, '127.0.0.1', resolve));
  onTestFinished(() => site.close().closeAllConnections());
  await page.goto(`http://127.0.0.1:${port + 1}`);
  const approval = `${url}/jobs/${unwanted}/approve`;
  const outcomes = await page.evaluate(
    ([target, bearer]) => {
      const plain = { method: 'POST', mode: 'no-cors', credentials: 'include' };
      const tries = [plain, { method: 'POST', headers: { authorization: bearer } }].map((init) => fetch(target, init));
      return Promise.all(
        tries.map((one) =>
          one.then(
            ({ status }) => status,
            () => 0,
          ),
        ),
      );
    },
    [approval, `Bearer ${token}`],
  );
  expect(outcomes).toEqual([0, 0]);
  expect(await page.frames()[1].content()).not.toContain('fedbridge');
  const headers = { authorization: `Bearer ${token}` };
  expect((await fetch(approval, { method: 'POST' })).status).toBe(401);
  expect((await fetch(approval, { headers })).status).toBe(404);
  expect(
    (await fetch(approval, { method: 'POST', headers: { ...headers, origin: 'http://other.example' } })).status,
  ).toBe(403);
  for (const name of ['secret', 'model.onnx', '..%2Fjob.json'])
    expect((await fetch(`${url}/jobs/${trained}/files/${name}`, { headers })).status).toBe(404);
  expect((await pair.follower.show(unwanted)).state).toBe('awaiting-approval');

  await page.goto(url);
  await row(unwanted).getByRole('button', { name: 'Reject' }).click();
  await pair.both(unwanted, 'rejected');
  await row(endless).getByRole('button', { name: 'Cancel' }).click();
  await pair.both(endless, 'cancelled');

  await row(screened).getByRole('link').click();
  await page.getByText('Connected to the leader').waitFor();
  expect(await page.locator('pre').first().textContent()).toContain(MARKUP);
  expect(await page.locator('img').count()).toBe(0);
  await page.goto(`${url}/jobs/${trained}`);
  await page.getByRole('link', { name: 'report.html' }).waitFor();
  await shot('job');
  await page.getByRole('link', { name: 'report.html' }).click();
  await page.frameLocator('iframe').getByText(MARKUP).first().waitFor();
  await shot('report');

  await page.setViewportSize({ width: 360, height: 700 });
  await page.goto(url);
  await row(trained).waitFor();
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(360);
  expect(dialogs).toEqual([`Approve the job ${endless}?`, `Reject the job ${unwanted}?`, `Cancel the job ${endless}?`]);
  await pair.stop('follower');
  await page.getByText('The server does not answer').waitFor();
});
