import { spawn } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { freePorts } from './ports.js';
import { scratch } from './scratch.js';

export const PROGRAM = path.join(import.meta.dirname, '..', '..', 'dist', 'cli', 'main.js');
export const ROLES = ['leader', 'follower'];

const WAIT_LIMIT_MS = 60_000;
const READ_BY_THE_PROGRAM = /^(FL_|FEDBRIDGE_|EGRESS_|APPLICATION_ID$)/;

/** `{ batchSize: 8, fresh: true, seed: undefined }` gives `--batch-size 8 --fresh`; an array repeats its flag. */
export function toArguments(flags) {
  return Object.entries(flags).flatMap(([name, value]) => {
    const flag = `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
    if (value === undefined) return [];
    return value === true ? [flag] : [value].flat().flatMap((one) => [flag, String(one)]);
  });
}

/** The first truthy value of `condition`. */
export async function until(condition, describe = () => String(condition)) {
  for (const deadline = Date.now() + WAIT_LIMIT_MS; Date.now() < deadline; await sleep(10)) {
    const value = await condition();
    if (value) return value;
  }
  throw new Error(`Waited in vain for ${describe()}`);
}

/**
 * Starts the built program, which is killed with its children when the current test ends. `args` may hold objects of
 * flags, and `prefix` is a command to run it under. `exited` resolves to `{ code, signal, stdout, stderr }`.
 */
export function start(args, { env, cwd = scratch(), prefix = [], runtime = process.execPath, program = PROGRAM } = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !READ_BY_THE_PROGRAM.test(name));
  const words = args.flatMap((arg) => (typeof arg === 'object' ? toArguments(arg) : String(arg)));
  const [command, ...rest] = [...prefix, runtime, program, ...words];
  const child = spawn(command, rest, {
    cwd,
    env: { ...Object.fromEntries(inherited), ORT_DISABLE_TELEMETRY: '1', ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    detached: true,
  });
  let ended = false;
  const party = {
    pid: child.pid,
    stdout: '',
    stderr: '',
    kill: (signal = 'SIGKILL') => child.kill(signal),
    exited: new Promise((resolve) => {
      child.on('close', (code, signal) => {
        ended = true;
        resolve({ code, signal, stdout: party.stdout, stderr: party.stderr });
      });
    }),
    /** Waits until standard error matches. */
    async says(pattern) {
      await until(
        () => ended || party.stderr.match(pattern),
        () => `${pattern} in:\n${party.stderr}`,
      );
      expect(party.stderr).toMatch(pattern);
    },
  };
  for (const stream of ['stdout', 'stderr'])
    child[stream].setEncoding('utf8').on('data', (text) => (party[stream] += text));
  onTestFinished(async () => {
    try {
      if (!ended) process.kill(-child.pid, 'SIGKILL');
    } catch (caught) {
      if (caught.code !== 'ESRCH') throw caught;
    }
    await party.exited;
  });
  return party;
}

export const run = (args, options) => start(args, options).exited;

/**
 * Two parties on free loopback ports. `leader` and `follower` hold the flags of one party, and the rest are for both.
 * `ports` is how many ports in a row each party needs; with `proxy`, each dials through it.
 */
export async function commandPair({ command = 'train', ports = 1, proxy, leader, follower, ...shared } = {}) {
  const first = await freePorts(2 * ports);
  const flagsFor = async (role, ownPort, peerPort, own) => ({
    role,
    listen: `127.0.0.1:${ownPort}`,
    peer: `127.0.0.1:${proxy ? await proxy.via(peerPort) : peerPort}`,
    startTimeout: 60,
    ...shared,
    ...own,
  });
  const flags = {
    leader: await flagsFor('leader', first, first + ports, leader),
    follower: await flagsFor('follower', first + ports, first, follower),
  };
  const pair = {
    flags,
    start: (role, extra, options) => start([command, { ...flags[role], ...extra }], options),
    startBoth: ({ leader, follower, ...both } = {}, options) => ({
      leader: pair.start('leader', { ...both, ...leader }, options),
      follower: pair.start('follower', { ...both, ...follower }, options),
    }),
    /** Runs both to their ends. */
    run: (extra, options) => endsOf(pair.startBoth(extra, options)),
    /** Runs both, and expects both to succeed. */
    finish: async (extra, options) => expectDone(await pair.run(extra, options)),
  };
  return pair;
}

export const endsOf = async ({ leader, follower }) => ({
  leader: await leader.exited,
  follower: await follower.exited,
});

export function expectDone(ends) {
  const logs = ROLES.map((role) => `${role}:\n${ends[role].stderr}`).join('\n');
  expect([ends.leader.code, ends.follower.code], logs).toEqual([0, 0]);
  return ends;
}

/** A failure ends with its code and one message, and has no stack trace. */
export function expectFailure({ code, stderr }, expectedCode, pattern) {
  expect(code, stderr).toBe(expectedCode);
  expect(stderr.match(/^error: /gm), stderr).toHaveLength(1);
  expect(stderr.slice(stderr.search(/^error: /m))).toMatch(pattern);
  expect(stderr).not.toMatch(/^\s+at /m);
}

export const readJson = (...parts) => JSON.parse(fs.readFileSync(path.join(...parts), 'utf8'));

/** The whole lines of a run's `metrics.jsonl` so far, of one kind. */
export function metricsOf(dir, kind = 'step') {
  const file = path.join(dir, 'metrics.jsonl');
  const lines = fs.existsSync(file) ? fs.readFileSync(file, 'utf8').split('\n').slice(0, -1) : [];
  return lines.map((line) => JSON.parse(line)).filter((record) => record.kind === kind);
}
