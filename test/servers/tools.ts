import fs from 'node:fs';
import path from 'node:path';

/** A program that .ci/install-servers has taken from conda-forge. */
export function tool(folder, program) {
  const file = path.join(import.meta.dirname, '..', '..', '.ci', 'tools', folder, program);
  if (!fs.existsSync(file)) throw new Error(`${file} is missing. Run .ci/install-servers.`);
  return file;
}
