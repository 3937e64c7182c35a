// npm run bench -- [--quick] [--list] [NAME... | NAME ARGUMENT...]
import { readFileSync, readdirSync } from 'node:fs';
import os from 'node:os';
import { join } from 'node:path';
import { isQuick } from './support/rounds.js';
import { printTally } from './support/table.js';

const SUITE = ['link', 'wan', 'training', 'serve', 'footprint'];

const sourceOf = (name) => readFileSync(join(import.meta.dirname, `${name}.js`), 'utf8');

function allNames() {
  const scripts = readdirSync(import.meta.dirname).filter((file) => file.endsWith('.js'));
  const names = scripts.map((file) => file.slice(0, -'.js'.length));
  return names.filter((name) => /^export (async function|function|const) run\b/m.test(sourceOf(name)));
}

function printList() {
  for (const name of allNames()) {
    const summary = /^\/\/ (.*)/.exec(sourceOf(name))?.[1] ?? '';
    console.log(`${SUITE.includes(name) ? '*' : ' '} ${name.padEnd(11)} ${summary}`);
  }
  console.log('\n* runs when no name is given.');
}

function printHardware() {
  const memoryGiB = (os.totalmem() / 2 ** 30).toFixed(1);
  console.log(`${os.cpus()[0]?.model.trim()}, ${os.availableParallelism()} cores, ${memoryGiB} GiB`);
  console.log(`${os.type()} ${os.release()} ${os.arch()}, Node ${process.versions.node}`);
  console.log(`Load average at the start: ${os.loadavg()[0].toFixed(2)}`);
  if (isQuick) console.log('Quick form: too few repetitions for the figures to be quoted.');
}

async function runBenchmarks(words) {
  const known = allNames();
  const firstArgument = words.findIndex((word) => !known.includes(word));
  const [names, extras] = firstArgument < 0 ? [words, []] : [words.slice(0, firstArgument), words.slice(firstArgument)];
  if (extras.length > 0 && (names.length !== 1 || SUITE.includes(names[0]))) {
    console.error(`There is no benchmark called ${extras[0]}. Choose from: ${known.join(', ')}.`);
    process.exitCode = 2;
    return;
  }
  const values = extras.map((word) => (Number.isNaN(Number(word)) ? word : Number(word)));
  printHardware();
  const startMs = performance.now();
  for (const name of names.length > 0 ? names : SUITE) {
    console.log(`\n== ${name}`);
    const { run } = await import(`./${name}.js`);
    await run(...values);
  }
  printTally();
  console.log(`Took ${((performance.now() - startMs) / 1000).toFixed(0)} s.`);
}

process.env.ORT_DISABLE_TELEMETRY = '1';
// By way of `exit`, where child processes are ended and scratch files removed.
for (const signal of ['SIGINT', 'SIGTERM'])
  process.once(signal, () => process.exit(128 + os.constants.signals[signal]));

const words = process.argv.slice(2).filter((word) => word !== '--quick');
if (words.includes('--list')) printList();
else await runBenchmarks(words);
