// The process in which a program is tried. The program runs on a thread, while the main thread watches the limits.
import { zerosOf, type OnnxDType } from '../format/tensors.js';
import { RunThread } from './run-thread.js';
import type { TrialReply, TrialRequest } from './trial-process.js';

const CHECK_EVERY_MS = 5;

const thread = new RunThread(1);

/** `process.exit` would wait for the run. */
function die(): void {
  process.kill(process.pid, 'SIGKILL');
}

function reply(message: TrialReply, then?: () => void): void {
  process.send?.(message, (error: Error | null) => (error ? die() : then?.()));
}

function cpuMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

async function runTrial({ program, feeds, limits }: TrialRequest): Promise<void> {
  const start = { cpuMs: cpuMs(), bytes: process.memoryUsage.rss() };
  const watch = setInterval(() => {
    if (process.memoryUsage.rss() - start.bytes > limits.bytes) reply('bytes', die);
    else if (cpuMs() - start.cpuMs > limits.cpuMs) reply('cpuMs', die);
  }, CHECK_EVERY_MS);
  reply('started');
  const values = feeds.map((feed) => ({ ...feed, data: feed.data ?? zerosOf(feed.dtype as OnnxDType, feed.shape) }));
  await thread.run(program, values).catch(() => {});
  clearInterval(watch);
  reply('ended');
}

process.on('message', (request: TrialRequest) => void runTrial(request));
process.on('disconnect', die);
if (!process.connected) die();
