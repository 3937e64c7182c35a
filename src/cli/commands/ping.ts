import type { Command } from 'commander';
import { formatDuration } from '../../core/text.js';
import { runJob } from '../../jobs/common/run-job.js';
import { pingJob } from '../../jobs/ping.js';
import { jobOptionsOf } from '../flags/job-options.js';
import { printLines, watched } from '../terminal/watching.js';

/** From here on a step of a small model is mostly waiting. */
const FAR_MS = 10;
const NARROW_MBIT = 200;

export function run(command: Command): Promise<number> {
  return watched(command, async (watch) => {
    const measurement = await runJob(pingJob, { ...jobOptionsOf(command), ...watch });
    if (!measurement) return printLines("The peer's ping arrived and was answered. It has the figures.");
    const { protocol, encrypted, roundTripMs, bytesPerSecond } = measurement;
    const mbit = bytesPerSecond && (bytesPerSecond * 8) / 1e6;
    const isBottleneck = protocol === 'fedbridge' && (roundTripMs >= FAR_MS || (mbit ?? Infinity) < NARROW_MBIT);
    printLines(
      `Protocol    ${protocol}`,
      `Encryption  ${encrypted ? 'mutual TLS' : 'none'}`,
      `Round trip  ${formatDuration(roundTripMs)}`,
      `Bandwidth   ${mbit ? `${Number(mbit.toPrecision(3))} Mbit/s towards the peer` : 'not measured, since that would disturb a Fedlearner worker'}`,
      ...(isBottleneck
        ? [
            'This link will set the pace of training. Try --pipeline-depth 8 for its round trip, and --codec bf16 or int8 for its bandwidth.',
          ]
        : []),
    );
  });
}
