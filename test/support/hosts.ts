import fs from 'node:fs';
import path from 'node:path';
import { scratch } from './scratch.js';

export function shellScript(body) {
  const file = path.join(scratch(), 'my script.sh');
  fs.writeFileSync(file, `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return file;
}

/** A host discovery script. `lists` changes what it prints. */
export function discoveryScript(listing) {
  const file = path.join(scratch(), 'hosts');
  const lists = (text) => {
    fs.writeFileSync(`${file}.new`, text);
    fs.renameSync(`${file}.new`, file);
  };
  lists(listing);
  return { path: shellScript(`cat '${file}'`), lists, fails: () => fs.rmSync(file) };
}
