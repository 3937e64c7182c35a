// Runs the docs' commands and code as written, but on free ports. tutorial.test.ts has the tutorial and the recipes.
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { readJson, run, start } from '../support/cli.js';
import { blocksOf, readPage } from '../support/manual.js';
import { freePorts } from '../support/ports.js';
import { scratch } from '../support/scratch.js';

/** A directory that looks like a checkout to a sample. */
function workplace() {
  const cwd = scratch();
  fs.symlinkSync(packagePath('models'), path.join(cwd, 'models'));
  fs.mkdirSync(path.join(cwd, 'node_modules'));
  fs.symlinkSync(packagePath('.'), path.join(cwd, 'node_modules', 'fedbridge'));
  return cwd;
}

/** Runs each `fedbridge` line of a block. The default ports are made explicit, and then all are moved. */
async function runBlock(block, cwd) {
  const first = await freePorts(7);
  const moved = { 50051: first, 50052: first + 1, 21000: first + 3, 22000: first + 5 };
  const move = (text) => text.replace(/\b\d{4,5}\b/g, (port) => moved[port] ?? port);
  const parties = block.match(/^fedbridge .*/gm).map((line) => {
    const listen = /listen/.test(line) ? '' : ` --listen ${/--role leader/.test(line) ? 50051 : 50052}`;
    return start(
      move(line + listen)
        .split(/ +/)
        .slice(1),
      { cwd },
    );
  });
  for (const { exited } of parties) {
    const { code, stderr } = await exited;
    expect(code, stderr).toBe(0);
  }
}

test("the README's demo runs with no flags", async () => {
  const { code, stdout, stderr } = await run(['demo']);
  expect(code, stderr).toBe(0);
  expect(stdout).toMatch(/AUC [\d.]+ together, [\d.]+ for the leader alone/);
});

test.each([
  ['docs/network.md', 0],
  ['docs/workers.md', 0],
])('the two commands of %s train a model', async (page, index) => {
  const cwd = workplace();
  await runBlock(blocksOf(readPage(page), 'sh')[index], cwd);
  expect(readJson(cwd, 'fedbridge-out', 'leader', 'summary.json').valid.auc).toBeGreaterThan(0.96);
});

test("the README's two commands train trees on two files", async () => {
  const cwd = scratch();
  const rows = (role) => fs.readFileSync(packagePath(`models/${role}.csv`), 'utf8');
  fs.writeFileSync(path.join(cwd, 'bank.csv'), rows('leader').replace('label', 'y'));
  fs.writeFileSync(path.join(cwd, 'shop.csv'), rows('follower'));
  await runBlock(blocksOf(readPage('README.md'), 'sh')[1], cwd);
  const { method, valid } = readJson(cwd, 'fedbridge-out', 'leader', 'summary.json');
  expect([method, valid.auc > 0.96]).toEqual(['trees', true]);
});

test.each([
  [0, /^AUC 0\.9[6-9]|^AUC 1\b/],
  [1, /^Largest error (0\.0|[\d.]+e-)/],
  [2, /^count 7\n$/],
])('code sample %i of the library page', async (index, output) => {
  const cwd = workplace();
  const port = await freePorts(2);
  const sample = blocksOf(readPage('docs/library.md'), 'js')[index];
  const listen = `listen: process.argv[2] === 'leader' ? ${port} : ${port + 1}, peer:`;
  fs.writeFileSync(
    path.join(cwd, 'sample.mjs'),
    sample
      .replace('peer:', listen)
      .replace('50051', port)
      .replace('50052', port + 1),
  );
  const runAs = (role) => promisify(execFile)(process.execPath, ['sample.mjs', role], { cwd, timeout: 60_000 });
  const [leader] = await Promise.all([runAs('leader'), runAs('follower')]);
  expect(leader.stdout).toMatch(output);
  expect(sample.trim().split('\n').length).toBeLessThanOrEqual(30);
});
