import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import * as values from '../../src/options/values.js';
import { jobOptionsOf } from '../../src/cli/flags/job-options.js';
import { repeatedFlagWarnings } from '../../src/cli/flags/flag.js';
import { buildProgram, parseCommand } from '../../src/cli/flags/program.js';
import { packagePath } from '../../src/core/package-path.js';
import { flagOf } from '../../src/core/text.js';
import { scratch, scratchFile } from '../support/scratch.js';

function optionsFrom(config, args = [], env = {}) {
  onTestFinished(() => vi.unstubAllEnvs());
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const file = scratchFile(
    typeof config === 'string' ? config : JSON.stringify({ role: 'leader', ...config }),
    'job.json',
  );
  fs.writeFileSync(path.join(path.dirname(file), 'token'), 'from-a-file\n');
  return { dir: path.dirname(file), ...jobOptionsOf(parseCommand(['--config', file, ...args])) };
}

describe('--config', () => {
  it('takes each kind of flag, with paths relative to the file', () => {
    const options = optionsFrom({
      ...{ data: 'in/bank.csv', out: '/runs/one', 'token-file': 'token', statsd: 'file://metrics.txt' },
      ...{ 'batch-size': 8, 'start-timeout': 0.5, 'max-tensor-bytes': '2MiB', codec: 'int8', listen: 5000 },
      ...{ 'no-shuffle': true, fresh: false, exclude: ['a', 'b,c'], input: ['x=a,b', 'y=c'] },
    });
    expect(options).toMatchObject({
      ...{ data: path.join(options.dir, 'in', 'bank.csv'), out: '/runs/one', token: 'from-a-file' },
      ...{ statsd: `file://${path.join(options.dir, 'metrics.txt')}` },
      ...{ batchSize: 8, startTimeoutMs: 500, maxTensorBytes: 2 ** 21, codec: 'int8', listen: '5000' },
      ...{ shuffle: false, exclude: ['a', 'b', 'c'], input: { x: ['a', 'b'], y: ['c'] } },
    });
    expect(options.fresh).toBeUndefined();
  });

  it('yields to the environment, which yields to a flag', () => {
    const env = { FEDBRIDGE_TOKEN: 'from-env' };
    expect(optionsFrom({ token: 'from-config' }).token).toBe('from-config');
    expect(optionsFrom({ 'token-file': 'token' }, [], env).token).toBe('from-env');
    expect(optionsFrom({ token: 'from-config' }, ['--token', 'from-flag'], env).token).toBe('from-flag');
    expect(optionsFrom({}, ['--token-file', scratchFile('from-flag')], env).token).toBe('from-flag');
  });

  it('yields to a flag under another name, or one that undoes it', () => {
    const config = { epochs: 5, fresh: true, listen: 5000, exclude: ['a'] };
    const options = optionsFrom(config, ['--epoch-num', '2', '--no-fresh', '--no-listen', '--exclude', 'b']);
    expect(options).toMatchObject({ epochs: 2, fresh: false, listen: false, exclude: ['b'] });
    expect(optionsFrom({ listen: 5000 }, ['--local-addr', 'localhost:6000']).listen).toBe('6000');
  });

  it.each([
    [{ batchSize: 8 }, /"batchSize" is not a flag of fedbridge train/],
    [{ config: 'other.json' }, /"config" is not a flag/],
    [{ epochs: 'many' }, /"epochs" is invalid. It must be a number/],
    [{ epochs: [1, 2] }, /"epochs" is invalid/],
    [{ data: null }, /"data" is invalid/],
    [{ codec: 'zip' }, /"codec" is invalid.*bf16/],
    [{ fresh: 'yes' }, /true or false/],
    [{ epochs: 1, 'epoch-num': 2 }, /not both/],
    ['[]', /must be an object/],
  ])('refuses %j', (config, pattern) => {
    expect(() => optionsFrom(config)).toThrow(
      expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(pattern) }),
    );
  });

  it('serves train and predict, though their --out differs', () => {
    const run = scratch();
    const optionsOf = (command, config) =>
      jobOptionsOf(
        parseCommand([command, '--config', scratchFile(JSON.stringify({ role: 'leader', out: run, ...config }))]),
      );
    expect(optionsOf('predict', { epochs: 2 })).toMatchObject({ from: run });
    expect(optionsOf('predict', { epochs: 2 }).out).toBeUndefined();
    expect(optionsOf('serve', {}).from).toBe(run);
    const sections = { data: '/old.csv', predict: { data: '/new.csv', out: '/scores.csv' } };
    expect(optionsOf('predict', sections)).toMatchObject({ from: run, data: '/new.csv', out: '/scores.csv' });
    expect(optionsOf('train', sections)).toMatchObject({ data: '/old.csv', out: run });
    expect(() => optionsOf('predict', { predict: { epochs: 2 } })).toThrow(
      /"epochs" is not a flag of fedbridge predict/,
    );
    expect(() => optionsOf('predict', { predict: 'new.csv' })).toThrow(/"predict" must be an object/);
  });

  it('does not quote a broken file, which may hold the token', () => {
    expect(() => optionsFrom('{"token": hush-hush}')).toThrow(
      /job.json: it is not JSON[ a-z\d]*\. JSON needs [a-z ,]*\.$/,
    );
  });
});

it('warns of a flag that is given twice with different values, without showing them', () => {
  const args =
    '--epochs 2 --epochs 3 --seed 1 --seed 1 --exclude a --exclude b --token x --token=hush --fresh --no-fresh';
  expect(repeatedFlagWarnings(parseCommand(args.split(' ')))).toEqual(
    ['--token', '--epochs'].map(
      (flag) => `${flag} was given more than once, with different values. The last one counts.`,
    ),
  );
});

it('takes variables that are set and empty as not set', () => {
  const env = { FL_LOG_LEVEL: '', FL_STATS_URL: '', APPLICATION_ID: '' };
  const options = optionsFrom({ statsd: 'stderr://' }, [], env);
  expect(options).toMatchObject({ statsd: 'stderr://', publicToken: 'test_trainer-0' });
});

it.each([
  ['bytes', { '64MiB': 2 ** 26, '1.5 kB': 1500, '1e3': 1000 }, ['', '0', '-1', '5 parsecs', '1constructor']],
  ['whole', { 0: 0, '1e3': 1000 }, ['', '1.5', '-1', '1e99']],
  ['seconds', { 0.25: 250 }, ['0', 'Infinity', '5s']],
  ['logLevel', { WARNING: 'warn', info: 'info' }, ['loud', 'constructor']],
  ['inputColumns', { 'x=a, b': { x: ['a', 'b'] } }, ['x', 'x=', '=a', 'x=,']],
])('reads %s', (name, good, bad) => {
  const { fromText } = typeof values[name] === 'function' ? values[name]('n') : values[name];
  for (const [text, value] of Object.entries(good)) expect(fromText(text)).toEqual(value);
  for (const text of bad) expect(() => fromText(text), text).toThrow(/It must be/);
});

it('has a flag for every option that a message names by its key', () => {
  const flags = buildProgram().commands.flatMap(({ options }) => options.map(({ long }) => long));
  const sources = fs.readdirSync(packagePath('src'), { recursive: true }).filter((file) => file.endsWith('.ts'));
  const named = sources.flatMap((file) =>
    [...fs.readFileSync(packagePath(`src/${file}`), 'utf8').matchAll(/flagOf\('(\w+)'\)/g)].map(([, key]) =>
      flagOf(key),
    ),
  );
  expect(named.length).toBeGreaterThan(50);
  expect(named.filter((flag) => !flags.includes(flag))).toEqual([]);
});
