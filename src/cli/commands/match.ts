import type { Command } from 'commander';
import { formatCount } from '../../core/text.js';
import { runJob } from '../../jobs/common/run-job.js';
import { matchJob } from '../../jobs/match/match.js';
import type { MatchConfig } from '../../jobs/match/options.js';
import { jobOptionsOf } from '../flags/job-options.js';
import { printLines, watched } from '../terminal/watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, async (watch) => {
    const options = jobOptionsOf<MatchConfig & { json?: boolean }>(command);
    const result = await runJob(matchJob, { ...options, ...watch });
    if (options.json) return printLines(JSON.stringify(result));
    const [own, peer, shared] = [result.own, result.peer, result.shared].map(formatCount);
    const range = result.interval?.map(formatCount).join(' to ');
    printLines(
      `Own ids:    ${own}`,
      `Peer's ids: ${peer}`,
      `Shared:     ${range ? `about ${shared} (95% interval: ${range})` : shared}${options.out ? `, in ${options.out}` : ''}`,
    );
  });
}
