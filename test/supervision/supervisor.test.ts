import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { silentLogger } from '../../src/core/logger.js';
import { abortJob, wasAborted } from '../../src/run/control/control-client.js';
import { supervise } from '../../src/supervision/supervisor.js';
import { fixture, scratch } from '../support/scratch.js';
import { startFixture } from '../support/fixture-process.js';

async function run(argLists, options = {}) {
  const lines = [];
  const log = [];
  const code = await supervise(
    argLists.map((args, i) => ({ label: `w${i}`, args })),
    {
      program: fixture('ops', 'child.js'),
      maxRestarts: 2,
      logger: { ...silentLogger, warn: (line) => log.push(line), error: (line) => log.push(line) },
      onLine: (label, line) => lines.push(`${label} ${line}`),
      ...options,
    },
  );
  return { code, lines, log };
}

describe('restarts', () => {
  test.each([0, 1, 2, 143])('passes on exit code %i without one', async (code) => {
    expect(await run([[String(code)]])).toEqual({ code, lines: [`w0 started ${code}`], log: [] });
  });

  test.each([
    ['138', 138],
    ['crash', 137],
  ])('follow %s, with backoff, up to the limit', async (action, exitCode) => {
    const { code, lines, log } = await run([[action]]);
    expect([code, lines.length]).toEqual([exitCode, 3]);
    expect(log.join('\n')).toMatch(/1 of 2 in 100 ms.*2 of 2 in 200 ms.*--max-restarts/s);
  });

  test('take their own arguments, and keep the environment', async () => {
    const lines = [];
    const code = await supervise([{ label: 'w', args: ['138', '0'], env: { GREETING: '!' } }], {
      program: fixture('ops', 'child.js'),
      maxRestarts: 1,
      restartArgs: (args) => args.slice(1),
      logger: silentLogger,
      onLine: (_, line) => lines.push(line),
    });
    expect([code, lines]).toEqual([0, ['started 138!', 'started 0!']]);
  });

  test.each([
    ['had to be killed by abort', () => {}],
    ['is aborted just after a crash', (pid) => process.kill(pid, 'SIGKILL')],
  ])('spare a job that %s', async (_, before) => {
    const dir = scratch();
    const sinceMs = Date.now();
    const aborts = [];
    const { code } = await run([[dir, 'stuck']], {
      program: fixture('ops', 'job.js'),
      wasAborted: () => Promise.all(aborts).then(() => wasAborted(dir, sinceMs)),
      onLine(_label, line) {
        before(Number(line.split(' ')[1]));
        aborts.push(sleep(50).then(() => abortJob(dir, { graceMs: 50 })));
      },
    });
    expect([code, aborts.length]).toEqual([1, 1]);
  });
});

describe('when one child fails for good', () => {
  test('the others may end by themselves, and are then stopped', async () => {
    const { code, lines } = await run([['1'], ['138', '1000'], ['wait'], ['deaf']]);
    expect(code).toBe(1);
    expect(lines.filter((line) => line.startsWith('w1'))).toEqual(['w1 started 138']);
    expect(lines.filter((line) => line.includes('got')).sort()).toEqual(['w2 got SIGTERM', 'w3 got SIGTERM']);
  });

  test('wrong input outranks the failure that it causes', async () => {
    expect((await run([['1'], ['2', '300']])).code).toBe(2);
  });
});

describe('signals', () => {
  test.each([
    ['SIGINT', 130],
    ['SIGTERM', 143],
  ])("%s to the supervisor's process group reaches each child once", async (signal, code) => {
    const launcher = startFixture('launcher.js', 'wait', 'wait');
    await launcher.printed(2);
    process.kill(-launcher.child.pid, signal);
    expect(await launcher.closed).toBe(code);
    expect(launcher.lines.slice(2)).toEqual([`got ${signal}`, `got ${signal}`]);
  });

  test('a second one is passed on too, and a child that ignores both is killed', async () => {
    const launcher = startFixture('launcher.js', 'deaf');
    await launcher.printed(1);
    launcher.child.kill('SIGINT');
    await launcher.printed(2);
    await sleep(150);
    launcher.child.kill('SIGINT');
    expect(await launcher.closed).toBe(130);
    expect(launcher.lines).toEqual(['started deaf', 'got SIGINT', 'got SIGINT']);
  });

  test('SIGKILL leaves no orphan', async () => {
    const launcher = startFixture('launcher.js', 'wait', 'deaf');
    await launcher.printed(2);
    launcher.child.kill('SIGKILL');
    expect(await Promise.race([launcher.closed, sleep(30_000, 'orphaned', { ref: false })])).toBe('SIGKILL');
    expect(launcher.lines.slice(2)).toEqual(['got SIGTERM', 'got SIGTERM']);
  });
});
