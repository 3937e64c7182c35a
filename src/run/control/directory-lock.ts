// One job to a directory. A starter first shows a claim, which is a listening socket with a name of its own, and only
// then looks for other live claims. Of two that race, at least one therefore sees the other. No name is used twice, so
// anyone may remove a dead claim without the risk of removing its successor.
import { randomBytes } from 'node:crypto';
import { chmod, mkdir, readdir, rename, rm } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { FedbridgeError, messageOf } from '../../core/errors.js';
import { isDiskFull, writeFailure } from '../../core/files.js';
import { connectLocally, listenLocally, liveDirectoryOf } from '../../core/net/local-socket.js';
import { flagOf } from '../../core/text.js';

const CLAIM_NAME = /^lock-\d+-[0-9a-f]+$/;
/** How long a starter waits for a rival to give way, before taking it for the holder. */
const GIVE_WAY_MS = 2000;
const POLL_MS = 10;

export interface DirectoryLock {
  release(): Promise<void>;
}

/** Creates the run directory if need be, and holds it against other jobs on this machine. `option` named it. */
export async function lockDirectory(dir: string, option = 'out'): Promise<DirectoryLock> {
  const liveDir = await createPrivately(dir, option);
  try {
    const [holder] = await liveClaims(liveDir);
    if (holder) throw inUse(dir, option, holder);

    const name = `lock-${process.pid}-${randomBytes(6).toString('hex')}`;
    const lock = await showClaim(join(liveDir, name));
    await outlastRivals(dir, option, name).catch(async (error: unknown) => {
      await lock.release();
      throw error;
    });
    return lock;
  } catch (cause) {
    throw cause instanceof FedbridgeError ? cause : writeFailure(liveDir, cause);
  }
}

async function createPrivately(dir: string, option: string): Promise<string> {
  const liveDir = liveDirectoryOf(dir);
  try {
    await mkdir(dirname(resolve(dir)), { recursive: true });
    await mkdir(dir, { recursive: true, mode: 0o700 });
    // One that holds other things keeps its mode, and a mounted volume may not be ours to change. The run's own files
    // are private either way.
    if ((await readdir(dir)).length === 0) await chmod(dir, 0o700).catch(() => {});
    await mkdir(liveDir, { recursive: true, mode: 0o700 });
    return liveDir;
  } catch (cause) {
    if (isDiskFull(cause)) throw writeFailure(dir, cause);
    const message = `Cannot use ${dir} as the run directory: ${messageOf(cause)}. Give another ${flagOf(option)}.`;
    throw new FedbridgeError('INVALID_ARGUMENT', message, { cause });
  }
}

async function showClaim(path: string): Promise<DirectoryLock> {
  // A socket appears a moment before it listens, and would pass for dead meanwhile, so it gets its name afterwards.
  const draftPath = `${path}.new`;
  const listener = await listenLocally(draftPath, (socket) => socket.destroy());
  const release = (): Promise<void> => rm(path, { force: true }).finally(() => listener.close());
  await rename(draftPath, path).catch(async (error: unknown) => {
    await release();
    throw error;
  });
  return { release };
}

/** Among starters that see each other, the first name stays and the others give way. */
async function outlastRivals(dir: string, option: string, ownName: string): Promise<void> {
  for (const untilMs = performance.now() + GIVE_WAY_MS; ; await sleep(POLL_MS)) {
    const rival = (await liveClaims(liveDirectoryOf(dir))).find((name) => name !== ownName);
    if (!rival) return;
    if (rival < ownName || performance.now() > untilMs) throw inUse(dir, option, rival);
  }
}

/** The names of the live claims, in order. Dead ones are removed on the way. */
async function liveClaims(liveDir: string): Promise<string[]> {
  const live: string[] = [];
  for (const name of (await readdir(liveDir)).filter((entry) => CLAIM_NAME.test(entry)).sort()) {
    const answer = await connectLocally(join(liveDir, name));
    if (typeof answer === 'object') answer.destroy();
    if (answer === 'absent') await rm(join(liveDir, name), { force: true });
    else live.push(name);
  }
  return live;
}

function inUse(dir: string, option: string, claim: string): FedbridgeError {
  return new FedbridgeError(
    'IN_USE',
    `${dir} is in use by a running job (pid ${claim.split('-')[1]}). ` +
      `Give another ${flagOf(option)}, or stop that job with: fedbridge abort ${dir}`,
  );
}
