// Loaded into a party with --import. As the process ends, it adds its peak memory to the JSON log.
import { existsSync, readFileSync, writeSync } from 'node:fs';
import { isMainThread } from 'node:worker_threads';

const STATUS_FILE = '/proc/self/status';

/** On Linux, maxRSS starts from the size of the parent process. */
function peakKiB() {
  if (!existsSync(STATUS_FILE)) return process.resourceUsage().maxRSS;
  return Number(/VmHWM:\s*(\d+)/.exec(readFileSync(STATUS_FILE, 'utf8'))[1]);
}

if (isMainThread) process.on('exit', () => writeSync(2, `${JSON.stringify({ peakMiB: peakKiB() / 1024 })}\n`));
