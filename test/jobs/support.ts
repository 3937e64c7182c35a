// Both parties of a job in this process, through the library.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { beforeAll, expect, onTestFinished } from 'vitest';
import { FedbridgeError, predict, train } from '../../src/index.js';
import { ROLES } from '../support/cli.js';
import { pairOptions } from '../support/pair.js';
import { scratch } from '../support/scratch.js';
import { merged, parseCsv, writeTables } from '../support/tables.js';

/** 100 rows make 5 steps an epoch. */
export const QUICK = { align: 'ordered', epochs: 2, batchSize: 16 };

/** Resolves to the job's result or its error. It is aborted when the current test ends. */
export function startJob(job, options) {
  const stop = new AbortController();
  const signal = AbortSignal.any([stop.signal, options.signal ?? stop.signal]);
  const ending = job({ ...options, signal }).catch((error) => error);
  onTestFinished(() => {
    stop.abort();
    return ending;
  });
  return ending;
}

/** Each party's result or error, and its log. */
export async function attempt(job, ...settings) {
  const options = await pairOptions(merged(...settings));
  const [leader, follower] = await Promise.all(ROLES.map((role) => startJob(job, options[role])));
  const logOf = (role) => options[role].logger.lines.join('\n');
  return { leader, follower, logs: { leader: logOf('leader'), follower: logOf('follower') } };
}

async function succeed(job, ...settings) {
  const ends = await attempt(job, ...settings);
  for (const role of ROLES) if (ends[role] instanceof Error) throw ends[role];
  return ends;
}

export const trainBoth = (...settings) => succeed(train, ...settings);

/** Trains once for a whole test file. What it returns is filled in before the first test. */
export function sharedRun(settings) {
  const tables = {};
  beforeAll(async () => {
    const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'fedbridge-test-'));
    const options = await pairOptions(merged(Object.assign(tables, writeTables(undefined, { dir })), settings));
    await Promise.all(ROLES.map((role) => train(options[role])));
    return () => fs.rmSync(dir, { recursive: true });
  });
  return tables;
}

/** The error of a party that must find its fault before it waits for a peer. */
export async function aloneFailure(job, role, ...settings) {
  return startJob(job, (await pairOptions(merged({ startTimeoutMs: 300 }, ...settings)))[role]);
}

export function expectError(error, code, pattern) {
  expect(error).toBeInstanceOf(FedbridgeError);
  expect(`${error.code}: ${error.message}`).toMatch(new RegExp(`^${code}: `));
  expect(error.message).toMatch(pattern);
}

/** The options to score the data in `fresh` with the run in `trained`. */
export const scoring = (trained, fresh = trained) =>
  Object.fromEntries(ROLES.map((role) => [role, { from: trained[role].out, data: fresh[role].data }]));

export async function predictBoth(trained, fresh, ...settings) {
  const out = path.join(scratch(), 'predictions.csv');
  const ends = await succeed(predict, scoring(trained, fresh), { leader: { out } }, ...settings);
  const text = fs.readFileSync(out, 'utf8');
  return { ...ends, text, rows: parseCsv(text) };
}

/** Options with which both parties are aborted once the leader has done this step. */
export function abortedAt(step) {
  const stop = new AbortController();
  const observe = (event) => event.kind === 'step' && event.step === step && stop.abort();
  return { signal: stop.signal, leader: { observe } };
}

export function checkpointsOf({ out }) {
  const dir = path.join(out, 'checkpoints');
  return fs
    .readdirSync(dir)
    .filter((name) => /^step-\d+\.ckpt$/.test(name))
    .sort()
    .map((name) => path.join(dir, name));
}
