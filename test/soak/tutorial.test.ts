// Runs the commands of the tutorial, the recipes and the job server's page in bash as they are written, but on free ports.
// Needs curl.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { PROGRAM, readJson, until } from '../support/cli.js';
import { blocksOf, readPage } from '../support/manual.js';
import { freePorts } from '../support/ports.js';
import { scratch } from '../support/scratch.js';

/** They need PostgreSQL and pandas. docs/tried.md says how they were run. */
const RECIPES_NOT_RUN = ['Reading from a database through a pipe', 'From a Python notebook'];

/** A page's shell blocks, by the heading that they stand under. */
function sectionsOf(page) {
  const sections = readPage(page).split(/^## /m).slice(1);
  return new Map(sections.map((text) => [text.split('\n', 1)[0], blocksOf(text, 'sh')]));
}

/** An empty folder outside the checkout, and terminals in it that have `fedbridge` on their path. */
async function newUser() {
  const [home, bin, port] = [scratch(), scratch(), await freePorts(2)];
  fs.writeFileSync(path.join(bin, 'fedbridge'), `#!/bin/sh\nexec '${process.execPath}' '${PROGRAM}' "$@"\n`, {
    mode: 0o755,
  });
  const env = { ...process.env, PATH: `${bin}:${process.env.PATH}`, no_proxy: '127.0.0.1' };

  async function terminal(script, folder) {
    const moved = script.replaceAll('50051', port).replaceAll('8080', port + 1);
    const shell = spawn('bash', ['-ec', moved], { cwd: path.join(home, folder), env, detached: true });
    onTestFinished(() => {
      try {
        process.kill(-shell.pid, 'SIGKILL');
      } catch (caught) {
        if (caught.code !== 'ESRCH') throw caught;
      }
    });
    let output = '';
    for (const stream of [shell.stdout, shell.stderr]) stream.on('data', (text) => (output += text));
    // A job in the background keeps the pipes open.
    const [code] = await once(shell, script.includes(' & ') ? 'exit' : 'close');
    return { code, output };
  }

  /** Each `# In FOLDER/` starts another terminal, and they all run at once. */
  function start(block) {
    const scripts = block.split(/^(?=# In )/m);
    return Promise.all(scripts.map((script) => terminal(script, /^# In (\w+)\//.exec(script)?.[1] ?? '.')));
  }

  async function run(block) {
    const ends = await start(block);
    const output = ends.map((end) => end.output).join('\n');
    expect(new Set(ends.map(({ code }) => code)), `${block}\n${output}`).toEqual(new Set([0]));
    return output;
  }

  const read = (file) => fs.readFileSync(path.join(home, file), 'utf8');
  const summaryOf = (dir) => readJson(home, 'hospital', dir, 'summary.json');
  const servingRun = () =>
    fetch(`http://127.0.0.1:${port + 1}/healthz`).then(
      async (reply) => reply.ok && (await reply.json()).runId,
      () => false,
    );
  const untilServing = (dir) => until(async () => (await servingRun()) === summaryOf(dir).runId);
  return { home, start, run, read, summaryOf, untilServing };
}

async function followTutorial({ start, run, read, summaryOf, untilServing }) {
  const [data, keys, match, screen, train, predict, serve, ask, ...rest] = blocksOf(readPage('docs/tutorial.md'), 'sh');
  expect(rest).toEqual([]);
  await run(data);
  await run(keys);
  expect(await run(match)).toMatch(/over TLS[^]*Shared: +540/);
  expect(await run(screen)).toMatch(/Strength\nfollower +f\d+ /);
  expect(read('hospital/worth.html')).toContain('mean_texture');

  await run(train);
  const { valid, baseline } = summaryOf('run');
  expect(valid.auc).toBeGreaterThan(Math.max(0.96, baseline.auc));
  expect(read('hospital/run/report.html')).toMatch(/importance/i);
  expect(read('lab/run/report.html')).toMatch(/disclosed/i);

  await run(predict);
  expect(read('hospital/scores.csv')).toMatch(/^id,prediction,score,reason1,reason2\nP258647,benign,/);
  expect(read('hospital/scores.csv').match(/,,,,$/gm)).toHaveLength(17);

  const serving = start(serve);
  await untilServing('run');
  expect(await run(ask)).toContain('"id":"P258647","prediction":"benign"');
  for (const { output } of await serving) expect(output).toMatch(/aborted/i);
}

async function followRecipes({ run, read, summaryOf, untilServing }) {
  const checks = {
    async 'One class is rare'(block) {
      await run(block);
      expect(JSON.parse(read('hospital/metrics.json')).prAuc).toBeGreaterThan(0.95);
    },
    async 'An out-of-time test'(block) {
      await run(block);
      expect(summaryOf('tested').test.auc).toBeGreaterThan(0.95);
    },
    async Tuning(block) {
      expect((await run(block)).match(/^(0\.9\d*|1)$/gm)).toHaveLength(2);
    },
    async 'Monthly retraining'(block) {
      await run(block);
      expect(summaryOf('run-2').valid.loss).toBeLessThan(summaryOf('run').valid.loss);
    },
    async 'Rolling out a model with no downtime'(serve, rollOut) {
      await run(serve);
      await untilServing('run');
      await run(rollOut);
      await untilServing('run-2');
      await run('# In hospital/\nfedbridge abort current');
    },
  };
  const recipes = sectionsOf('docs/recipes.md');
  expect([...recipes.keys()]).toEqual([...Object.keys(checks), ...RECIPES_NOT_RUN]);
  for (const [title, check] of Object.entries(checks)) await check(...recipes.get(title));
}

async function followServerPage({ home, start, run }) {
  const page = readPage('docs/server.md');
  const [setUp, submit] = blocksOf(page, 'sh');
  const servers = start(setUp);
  await until(async () => (await start('fedbridge jobs list --dir hospital'))[0].code === 0);
  expect(await run(submit)).toMatch(/^id,prediction,score\nP258647,benign,/m);

  fs.mkdirSync(path.join(home, 'node_modules'));
  fs.symlinkSync(packagePath('.'), path.join(home, 'node_modules', 'fedbridge'));
  fs.writeFileSync(path.join(home, 'hospital', 'sample.mjs'), blocksOf(page, 'js')[0]);
  expect(await run('# In hospital/\nnode sample.mjs')).toMatch(/queued\n\w+ running\n[^]*The shared ids are in/);
  await run('fedbridge abort hospital\nfedbridge abort lab');
  await servers;
}

test('the tutorial, and then the recipes and the job server', { timeout: 400_000 }, async () => {
  const user = await newUser();
  await followTutorial(user);
  await followRecipes(user);
  await followServerPage(user);
});
