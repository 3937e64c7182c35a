import type { Command } from 'commander';
import { invalidArgument } from '../../core/errors.js';
import { formatCount } from '../../core/text.js';
import { runJob } from '../../jobs/common/run-job.js';
import type { PredictConfig } from '../../jobs/predict/options.js';
import { predictJob } from '../../jobs/predict/predict.js';
import { partnerFinding, SCORE_LABELS, stabilityVerdict } from '../../observe/report/findings.js';
import { isLaterRank } from '../../options/workers.js';
import { jobOptionsOf } from '../flags/job-options.js';
import { printLines, watched } from '../terminal/watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, async (watch) => {
    const options = jobOptionsOf<PredictConfig>(command);
    const { role, out } = options;
    if (role === 'follower' && out !== undefined)
      throw invalidArgument('Only the leader gets predictions, so leave out --out.');
    const { scored, rows, scores, fallback, metrics } = await runJob(predictJob, {
      ...options,
      ...watch,
      out: out ?? process.stdout,
    });
    if (isLaterRank(options)) return;
    const lines = [
      `Scored ${formatCount(scored)}${rows === undefined ? '' : ` of ${formatCount(rows)}`} rows${typeof out === 'string' ? `, in ${out}` : ''}.`,
    ];
    const figures = Object.entries(SCORE_LABELS).flatMap(([key, name]) => {
      const value = scores?.[key as keyof typeof SCORE_LABELS];
      return value === undefined ? [] : [`${name} ${value.toPrecision(4)}`];
    });
    if (figures.length > 0) lines.push(`Against their labels: ${figures.join(', ')}.`);
    if (fallback) lines.push(`The follower lacks ${formatCount(fallback)} of them, which the baseline scored.`);
    if (metrics?.partner) lines.push(partnerFinding(metrics.partner));
    const moved = metrics?.stability.score;
    if (moved)
      lines.push(
        `The scores' stability index against training is ${moved.psi.toFixed(3)}: ${stabilityVerdict(moved)}.`,
      );
    // Without --out, standard output is the CSV.
    if (role === 'leader' && out === undefined) lines.forEach((line) => watch.logger.info(line));
    else printLines(...lines);
  });
}
