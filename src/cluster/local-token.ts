import { randomBytes } from 'node:crypto';
import { linkSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { invalidArgument, messageOf, systemCodeOf } from '../core/errors.js';
import { privateTemporaryDirectory } from '../core/files.js';
import { flagOf } from '../core/text.js';

/** A secret that all of this user's processes on this machine share, for workers that were given no cluster token. */
export function localToken(): string {
  try {
    const path = join(privateTemporaryDirectory('workers'), 'token');
    createOnce(path, randomBytes(32).toString('hex'));
    return readFileSync(path, 'utf8');
  } catch (cause) {
    throw invalidArgument(
      `Cannot make a token for the workers: ${messageOf(cause)}. Give ${flagOf('clusterTokenFile')}.`,
      cause,
    );
  }
}

/** Of workers that start together, one wins, and none sees a file half written. */
function createOnce(path: string, content: string): void {
  const draft = `${path}.${randomBytes(8).toString('hex')}`;
  writeFileSync(draft, content, { mode: 0o600 });
  try {
    linkSync(draft, path);
  } catch (caught) {
    if (systemCodeOf(caught) !== 'EEXIST') throw caught;
  } finally {
    rmSync(draft);
  }
}
