import { execFile, spawn } from 'node:child_process';
import dgram from 'node:dgram';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';
import fc from 'fast-check';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { silentLogger } from '../../src/core/logger.js';
import { openStats, TAG_FORMATS } from '../../src/observe/statsd/statsd.js';
import { scratch } from '../support/scratch.js';

const defaults = { tagFormat: 'none', tags: { job: 'demo', role: 'leader', rank: 0 }, logger: silentLogger };
const eventually = (probe) => vi.waitFor(probe, { timeout: 20_000 });

afterEach(() => vi.unstubAllEnvs());

async function udpServer(port = 0) {
  const packets = [];
  const socket = dgram.createSocket('udp4').on('message', (packet) => packets.push(packet));
  await new Promise((resolve) => socket.bind(port, '127.0.0.1', resolve));
  const close = () => socket[Symbol.asyncDispose]();
  onTestFinished(close);
  return { packets, close, port: socket.address().port, lines: () => packets.join('\n').split('\n') };
}

/** The lines that reach a file when `record` has run, and the warnings. */
async function linesOf(record, options = {}) {
  const file = path.join(scratch(), 'Stats.txt');
  const warnings = [];
  const logger = { ...silentLogger, warn: (message) => warnings.push(message) };
  const stats = await openStats({ ...defaults, url: `file://${file}`, logger, ...options });
  record(stats);
  await stats.close();
  return { warnings, lines: fs.existsSync(file) ? fs.readFileSync(file, 'utf8').trimEnd().split('\n') : [] };
}

const named = (lines, name) => lines.filter((line) => line.startsWith(name));

function childArguments(options, ending) {
  const script = `
    import { openStats } from ${JSON.stringify(new URL('../../dist/observe/statsd/statsd.js', import.meta.url).href)};
    const stats = await openStats({ ...${JSON.stringify({ ...defaults, ...options })}, logger: console });
    stats.record('trainer.step', 7);
    ${ending}`;
  return ['--input-type=module', '-e', script];
}

const inChild = (options, ending = 'await stats.close();') =>
  promisify(execFile)(process.execPath, childArguments(options, ending));

describe('lines', () => {
  test.each([
    ['telegraf', 'trainer.valid,job=demo,role=leader,rank=0,metric=auc:0.9|g'],
    ['dogstatsd', 'trainer.valid:0.9|g|#job:demo,role:leader,rank:0,metric:auc'],
    ['graphite', 'trainer.valid;job=demo;role=leader;rank=0;metric=auc:0.9|g'],
    ['none', 'trainer.valid.auc:0.9|g'],
  ])('carry their tags in %s form, whatever Datadog variables are set', async (tagFormat, expected) => {
    for (const name of ['DD_ENV', 'DD_TAGS', 'DD_ENTITY_ID', 'DD_EXTERNAL_ENV']) vi.stubEnv(name, 'x');
    const { lines } = await linesOf((stats) => stats.record('trainer.valid', 0.9, 'auc'), { tagFormat });
    expect(lines).toContain(expected);
    expect(named(lines, 'datadog')).toEqual([]);
  });

  test('hold the last gauge, the sum of a count and each timing, and no value that is not finite', async () => {
    const { lines } = await linesOf((stats) => {
      for (const name of ['trainer.loss', 'channel.resends', 'channel.call_timing']) {
        for (const value of [2, 3, NaN, Infinity]) stats.record(name, value);
      }
    });
    expect(named(lines, 'trainer.loss')).toEqual(['trainer.loss:3|g']);
    expect(named(lines, 'channel.resends')).toEqual(['channel.resends:5|c']);
    expect(named(lines, 'channel.call_timing')).toEqual(['channel.call_timing:2|ms', 'channel.call_timing:3|ms']);
    expect(lines).toContain('channel.reconnects:0|c');
    expect(named(lines, 'process.')).toHaveLength(2);
  });

  test('zero a gauge before a negative value, which StatsD would subtract', async () => {
    const { lines } = await linesOf((stats) => stats.record('trainer.loss', -0.5));
    expect(named(lines, 'trainer.loss')).toEqual(['trainer.loss:0|g', 'trainer.loss:-0.5|g']);
  });

  test('sample frequent timings, and state the rate', async () => {
    const { lines } = await linesOf((stats) => {
      for (let i = 0; i < 5000; i++) stats.record('serve.latency', 1.5);
    });
    const sampled = named(lines, 'serve.latency');
    expect(new Set(sampled)).toEqual(new Set(['serve.latency:1.5|ms|@0.01']));
    expect(sampled.length).toBeLessThan(150);
  });

  test('pool tag values beyond the limit, losing no count', async () => {
    const { lines } = await linesOf((stats) => {
      for (let i = 0; i < 1000; i++) stats.record('serve.requests', 1, `status${i}`);
    });
    expect(named(lines, 'serve.requests')).toHaveLength(33);
    expect(lines).toContain('serve.requests.other:968|c');
  });

  test('stay whole whatever a job or a tensor is called', async () => {
    const text = fc.string({ unit: fc.constantFrom(...'a.:|,;=#@\\ \n\r\0é😀'), maxLength: 2000, size: 'medium' });
    const shapes = {
      telegraf: /^[\w.]+(,\w+=[\w-]{1,64}){3,4}:[\d.]+\|(c|g|ms)$/,
      dogstatsd: /^[\w.]+:[\d.]+\|(c|g|ms)\|#(,?\w+:[\w-]{1,64}){3,4}$/,
      graphite: /^[\w.]+(;\w+=[\w-]{1,64}){3,4}:[\d.]+\|(c|g|ms)$/,
      none: /^[\w.-]+:[\d.]+\|(c|g|ms)$/,
    };
    const property = fc.asyncProperty(fc.constantFrom(...TAG_FORMATS), text, text, async (tagFormat, job, tensor) => {
      const record = (stats) => stats.record('trainer.bridge.receive_timing', 1, tensor);
      const { lines } = await linesOf(record, { tagFormat, tags: { ...defaults.tags, job } });
      expect(named(lines, 'trainer.bridge.receive_timing')).toHaveLength(1);
      for (const line of lines) expect(line).toMatch(shapes[tagFormat]);
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
  });
});

describe('switching on', () => {
  test.each([
    [undefined, true, 0],
    ['', true, 0],
    ['TRUE', true, 0],
    ['y', true, 0],
    ['0', false, 0],
    ['Off', false, 0],
    ['maybe', false, 1],
  ])('with a URL and FL_STATS_ENABLED=%s', async (enabled, isOn, warningCount) => {
    const { lines, warnings } = await linesOf((stats) => stats.record('trainer.step', 1), { enabled });
    expect(lines.includes('trainer.step:1|g')).toBe(isOn);
    expect(warnings).toHaveLength(warningCount);
  });

  test('is off and silent without a URL', async () => {
    expect(await inChild({})).toEqual({ stdout: '', stderr: '' });
  });

  test.each([undefined, 'localhost:8125', 'udp://', 'udp://127.0.0.1:99999', 'file://'])(
    'warns and writes to standard error when the URL is %s',
    async (url) => {
      const { stdout, stderr } = await inChild({ url, enabled: '1' });
      expect(stdout).toBe('');
      expect(stderr).toMatch(/^.*go to standard error\. Set --statsd.*\n[^]*^trainer\.step:7\|g$/m);
    },
  );

  test.each(['stdout', 'stderr'])('writes to %s and leaves it open', async (name) => {
    const output = await inChild({ url: `${name}://` }, `await stats.close(); process.${name}.write('after');`);
    expect(output[name]).toMatch(/^trainer\.step:7\|g$[^]*^after$/m);
  });
});

describe('delivery', () => {
  test('batches lines under the MTU, and sends the last of them at close', async () => {
    const server = await udpServer();
    const stats = await openStats({ ...defaults, tagFormat: 'telegraf', url: `udp://127.0.0.1:${server.port}` });
    for (let i = 0; i < 200; i++) stats.record('trainer.bridge.receive_timing', i, `tensor${i % 10}`);
    await Promise.all([stats.close(), stats.close()]);
    await eventually(() => expect(named(server.lines(), 'trainer.bridge.receive_timing')).toHaveLength(200));
    expect(server.packets.length).toBeLessThan(20);
    expect(Math.max(...server.packets.map(({ length }) => length))).toBeLessThanOrEqual(1400);
  });

  test('gives a restarted server the gauges again, and each count once', async () => {
    const first = await udpServer();
    const stats = await openStats({ ...defaults, url: `udp://localhost:${first.port}` });
    onTestFinished(stats.close);
    stats.record('channel.status', 4);
    stats.record('channel.reconnects', 1);
    await eventually(() => expect(first.lines()).toContain('channel.reconnects:1|c'));
    await first.close();
    await new Promise((resolve) => setTimeout(resolve, 1200));
    const second = await udpServer(first.port);
    await eventually(() => expect(second.lines()).toContain('channel.status:4|g'));
    expect(second.lines()).toContain('channel.reconnects:0|c');
  });

  test('warns once while its file cannot be written, and then goes on', async () => {
    const dir = scratch();
    const file = path.join(dir, 'stats.txt');
    const warn = vi.fn();
    const stats = await openStats({ ...defaults, url: `file://${file}`, logger: { ...silentLogger, warn } });
    fs.rmSync(dir, { recursive: true });
    await eventually(() => expect(warn).toHaveBeenCalled());
    fs.mkdirSync(dir);
    await stats.close();
    expect(fs.readFileSync(file, 'utf8')).toContain('process.memory_bytes');
    expect(warn).toHaveBeenCalledOnce();
  });

  test('survives a reader that has gone', async () => {
    const child = spawn(process.execPath, childArguments({ url: 'stdout://' }, 'await stats.close();'));
    child.stdout.destroy();
    expect(await once(child, 'exit')).toEqual([0, null]);
  });

  test('does not keep the process alive', async () => {
    const { port } = await udpServer();
    const { stdout } = await inChild({ url: `udp://127.0.0.1:${port}` }, "console.log('ended');");
    expect(stdout).toBe('ended\n');
  });
});
