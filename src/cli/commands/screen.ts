import type { Command } from 'commander';
import { aligned, formatCount } from '../../core/text.js';
import { runJob } from '../../jobs/common/run-job.js';
import type { ScreenConfig } from '../../jobs/screen/options.js';
import { screenJob } from '../../jobs/screen/screen.js';
import { MEASURE_LABELS, strengthOf } from '../../observe/report/findings.js';
import { jobOptionsOf } from '../flags/job-options.js';
import { printLines, watched } from '../terminal/watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, async (watch) => {
    const options = jobOptionsOf<ScreenConfig>(command);
    const { rows, aliases, columns = [], measure = 'iv' } = await runJob(screenJob, { ...options, ...watch });
    const opening = `Screened ${formatCount((aliases ?? columns).length)} columns on ${formatCount(rows)} rows.`;
    if (aliases) {
      const lines = aliases.map(({ alias, column, bins }) => [alias, column, String(bins.length)]);
      return printLines(`${opening} The leader has the result.`, ...aligned([['Alias', 'Column', 'Bins'], ...lines]));
    }
    const lines = columns.map(({ party, column, iv }) => [party, column, iv.toFixed(4), strengthOf(measure, iv)]);
    printLines(opening, ...aligned([['Party', 'Column', MEASURE_LABELS[measure], 'Strength'], ...lines]));
  });
}
