import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { Writable } from 'node:stream';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { createLogger } from '../../src/observe/logs/logs.js';

afterEach(() => vi.useRealTimers());

async function open(options = {}) {
  const lines = [];
  const stream = new Writable({
    write(chunk, _encoding, done) {
      lines.push(...String(chunk).trimEnd().split('\n'));
      done();
    },
  });
  const logger = await createLogger({ format: 'text', level: 'info', color: false, stream, ...options });
  onTestFinished(logger.close);
  return { logger, lines };
}

function childArguments(format, body) {
  const script = `
    import { createLogger } from ${JSON.stringify(new URL('../../dist/observe/logs/logs.js', import.meta.url).href)};
    const logger = await createLogger({ format: '${format}', level: 'info', color: false, stream: process.stderr });
    ${body}`;
  return ['--input-type=module', '-e', script];
}

test('text lines are short, and those below the level are left out', async () => {
  const { logger, lines } = await open({ role: 'leader' });
  for (const level of ['debug', 'info', 'warn', 'error']) logger[level]('Hello');
  expect(lines).toEqual(['[leader] Hello', '[leader] warning: Hello', '[leader] error: Hello']);
});

test('colour is used when asked for', async () => {
  const { logger, lines } = await open({ color: true });
  logger.error('No');
  expect(lines).toEqual(['\x1b[31merror:\x1b[0m No']);
});

test('a message can neither drive the terminal nor pass for another line', async () => {
  const { logger, lines } = await open();
  logger.info('a\x1b[2J\rb\nerror: c');
  expect(lines).toEqual(['a?[2J?b', '  error: c']);
});

test('json has one object a line', async () => {
  const { logger, lines } = await open({ format: 'json', role: 'follower', level: 'debug' });
  for (let i = 0; i < 5; i++) logger.debug('100%s\n"sure"');
  logger.close();
  const records = lines.map((line) => JSON.parse(line));
  const time = expect.stringMatching(/^\d{4}-.*Z$/);
  expect(records[0]).toEqual({ level: 'debug', time, role: 'follower', pid: process.pid, msg: '100%s\n"sure"' });
  expect(records.map(({ repeats }) => repeats)).toEqual([undefined, undefined, 3]);
});

test('repeats are counted, also when they alternate, and the latest comes last', async () => {
  vi.useFakeTimers();
  const { logger, lines } = await open();
  for (let i = 0; i <= 2000; i++) logger.info(i % 2 === 0 ? 'Up' : 'Down');
  vi.advanceTimersByTime(30_000);
  logger.info('Down');
  expect(lines).toEqual(['Up', 'Down', 'Up', 'Down', 'Down (998 more times)', 'Up (999 more times)', 'Down']);
});

test('one caller on many ports is a repeat, and a failure has the last line', async () => {
  const { logger, lines } = await open();
  for (let port = 40_000; port < 40_100; port++) logger.warn(`Refused 127.0.0.1:${port}`);
  logger.error('Gave up');
  logger.close();
  expect(lines.slice(2)).toEqual(['warning: Refused 127.0.0.1:40099 (98 more times)', 'error: Gave up']);
});

test('a count is written when its message is forgotten to make room', async () => {
  const { logger, lines } = await open();
  for (let i = 0; i < 3; i++) logger.info('Again');
  for (let i = 0; i < 1000; i++) logger.info(`Line ${i}`);
  expect(lines).toHaveLength(1003);
  expect(lines).toContain('Again (1 more time)');
});

test.each(['text', 'json'])('%s loses nothing when the process exits abruptly', (format) => {
  const body = "for (let i = 0; i < 9; i++) logger.warn('Again'); process.exit(3);";
  const { status, stderr } = spawnSync(process.execPath, childArguments(format, body), { encoding: 'utf8' });
  expect(status).toBe(3);
  expect(stderr).toContain('Again (7 more times)');
});

test('a reader that has gone does not end the process', async () => {
  const child = spawn(process.execPath, childArguments('text', "logger.info('Anyone?'); logger.close();"));
  child.stderr.destroy();
  expect(await once(child, 'exit')).toEqual([0, null]);
});
