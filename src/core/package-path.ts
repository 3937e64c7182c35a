import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const PACKAGE_ROOT = join(dirname(fileURLToPath(import.meta.url)), '..', '..');

/** A file shipped in this package, such as `dist/matching/ecdh/curve-worker.js`; the same from `src/` and `dist/`. */
export function packagePath(relativePath: string): string {
  return join(PACKAGE_ROOT, relativePath);
}
