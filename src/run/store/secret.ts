import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { invalidArgument } from '../../core/errors.js';
import { writeAtomically } from '../../core/files.js';
import { flagOf } from '../../core/text.js';
import { readIfPresent } from './files.js';

const SHORTEST_SECRET_BYTES = 16;

/** The source of the label protections' randomness. It outlives `--fresh`, so that a rerun spends no more privacy. */
export async function loadSecret(secretFile: string | undefined, runDir: string): Promise<Uint8Array> {
  const path = secretFile ?? join(runDir, 'secret');
  const advice = `Fill it with random bytes, or leave out ${flagOf('secretFile')}.`;
  if (secretFile && !(await readIfPresent(path)))
    throw invalidArgument(`The secret file ${path} does not exist. ${advice}`);
  return keptSecret(path, advice);
}

/** The secret in the file, which is made at random if it is not there yet. */
export async function keptSecret(path: string, advice = 'Delete it, to have a new one made.'): Promise<Buffer> {
  const stored = await readIfPresent(path);
  if (stored && stored.length >= SHORTEST_SECRET_BYTES) return stored;
  if (stored) throw invalidArgument(`The secret file ${path} holds under ${SHORTEST_SECRET_BYTES} bytes. ${advice}`);
  const secret = Buffer.from(randomBytes(32).toString('hex'));
  await writeAtomically(path, secret);
  return secret;
}
