// Loaded into a party with --import. As the process ends, it adds its peak memory and CPU time to the JSON log.
import { existsSync, readFileSync, writeSync } from 'node:fs';
import { isMainThread } from 'node:worker_threads';

const STATUS_FILE = '/proc/self/status';

/** On Linux, maxRSS starts from the size of the parent process. */
function peakKiB() {
  if (!existsSync(STATUS_FILE)) return process.resourceUsage().maxRSS;
  return Number(/VmHWM:\s*(\d+)/.exec(readFileSync(STATUS_FILE, 'utf8'))[1]);
}

function report() {
  const { user, system } = process.cpuUsage();
  writeSync(2, `${JSON.stringify({ peakMiB: peakKiB() / 1024, cpuSeconds: (user + system) / 1e6 })}\n`);
}

if (isMainThread) process.on('exit', report);
