import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { packagePath } from '../../src/core/package-path.js';

const CACHE = path.join(process.env.XDG_CACHE_HOME || path.join(os.homedir(), '.cache'), 'fedbridge', 'releases');

/** The command line of a commit of this repository. It is built once, and then kept in the user's cache. */
export function buildRelease(commit) {
  const dir = path.join(CACHE, commit);
  if (!fs.existsSync(dir)) {
    fs.mkdirSync(CACHE, { recursive: true });
    // The build is renamed into place, so that one which is cut short is never taken for whole.
    const draft = fs.mkdtempSync(`${dir}-`);
    try {
      unpack(commit, draft);
      execFileSync('npm', ['ci', '--ignore-scripts', '--include=dev'], { cwd: draft });
      execFileSync('npm', ['run', 'build'], { cwd: draft });
      if (!fs.existsSync(dir)) fs.renameSync(draft, dir);
    } finally {
      fs.rmSync(draft, { recursive: true, force: true });
    }
  }
  return path.join(dir, 'dist', 'cli', 'main.js');
}

function unpack(commit, dir) {
  const archive = path.join(dir, 'source.tar');
  try {
    execFileSync('git', ['archive', '--output', archive, commit], { cwd: packagePath('.') });
  } catch (cause) {
    throw new Error(`Cannot read ${commit} from the git history. In a shallow clone, run git fetch --unshallow.`, {
      cause,
    });
  }
  execFileSync('tar', ['-xf', archive], { cwd: dir });
}
