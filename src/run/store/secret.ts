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
  const stored = await readIfPresent(path);
  if (stored && stored.length >= SHORTEST_SECRET_BYTES) return stored;
  if (stored || secretFile) {
    const fault = stored ? `holds under ${SHORTEST_SECRET_BYTES} bytes` : 'does not exist';
    throw invalidArgument(
      `The secret file ${path} ${fault}. Fill it with random bytes, or leave out ${flagOf('secretFile')}.`,
    );
  }
  const secret = Buffer.from(randomBytes(32).toString('hex'));
  await writeAtomically(path, secret);
  return secret;
}
