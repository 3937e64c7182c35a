// The command line, as users run it.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { loadRuntime } from '../../dist/onnx/runtime/load-runtime.js';
import { LOOPBACK, scratchDirectory, startProcess, unusedPort } from './processes.js';

export const ROLES = ['leader', 'follower'];
const PROGRAM = join(import.meta.dirname, '../../dist/cli/main.js');

/** Like `startProcess`, and fails unless ONNX Runtime is the native one. */
export function startCommand(args, { nodeFlags = [], program = PROGRAM, ...options } = {}) {
  const { name, warning } = loadRuntime();
  assert.equal(name, 'native', warning);
  const { child, ended } = startProcess(process.execPath, [...nodeFlags, program, ...args], options);
  const checked = ended.then((output) => {
    assert.doesNotMatch(output.stderr, /native ONNX Runtime/);
    return output;
  });
  return { child, ended: checked };
}

/** The flags by which each role finds the other, directly or through `proxy`. */
export async function linkFlags(proxy) {
  const ports = [await unusedPort(), await unusedPort()];
  const flags = {};
  for (const [at, role] of ROLES.entries()) {
    const peerPort = proxy ? await proxy.via(ports[1 - at]) : ports[1 - at];
    const addresses = ['--listen', `${LOOPBACK}:${ports[at]}`, '--peer', `${LOOPBACK}:${peerPort}`];
    flags[role] = ['--role', role, ...addresses, '--start-timeout', 120];
  }
  return flags;
}

/**
 * Starts `fedbridge train` for both parties. `files` holds each role's `data` and perhaps its `model`, and `flags` go
 * to both. Resolves to the leader's process and the follower's, each with its `dir`.
 */
export async function startPair(files, flags, { proxy, nodeFlags, program, leaderFlags = [] } = {}) {
  const link = await linkFlags(proxy);
  return ROLES.map((role) => {
    const { data, model } = files[role];
    const dir = scratchDirectory();
    const own = [...link[role], '--data', data, ...(model ? ['--model', model] : []), '--out', dir];
    if (role === 'leader') own.push(...leaderFlags);
    return { dir, ...startCommand(['train', ...own, '--log-format', 'json', ...flags], { nodeFlags, program }) };
  });
}

/** Like `startPair`, and resolves at the end to each role's `dir`, `summary` and `log`. */
export async function trainPair(files, flags, options) {
  const resultOf = async ({ dir, ended }, at) => {
    const log = (await ended).stderr.split('\n').flatMap((line) => (line.startsWith('{') ? [JSON.parse(line)] : []));
    return [ROLES[at], { dir, log, summary: JSON.parse(readFileSync(join(dir, 'summary.json'), 'utf8')) }];
  };
  return Object.fromEntries(await Promise.all((await startPair(files, flags, options)).map(resultOf)));
}
