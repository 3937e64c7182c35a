import { stat } from 'node:fs/promises';
import type { Command } from 'commander';
import { invalidArgument } from '../../core/errors.js';
import { formatCount } from '../../core/text.js';
import { runPrediction } from '../../jobs/predict/predict.js';
import type { PredictOptions } from '../../jobs/predict/predict.js';
import type { PredictResult } from '../../jobs/predict/output.js';
import { controlled } from '../controlled.js';
import { isLaterRank, jobOptionsOf, predictionJobDirectory } from '../job-options.js';
import { printLines, watched } from '../watching.js';
import type { Watch } from '../watching.js';

const SCORE_NAMES = { auc: 'AUC', accuracy: 'accuracy', rmse: 'RMSE', loss: 'loss' } as const;

export function run(command: Command): Promise<number> {
  return watched(command, async (watch) => {
    const options = jobOptionsOf<PredictOptions>(command);
    const { role, out } = options;
    if (role === 'follower' && out !== undefined)
      throw invalidArgument('Only the leader gets predictions, so leave out --out.');
    const job = (control: Watch): Promise<PredictResult> =>
      runPrediction({ ...options, ...control, out: out ?? process.stdout });
    if (isLaterRank(options)) return void (await job(watch));
    const hasUnits = typeof out === 'string' && (await stat(options.data).catch(() => undefined))?.isDirectory();
    const { scored, rows, scores } = await (hasUnits
      ? controlled(predictionJobDirectory(out), watch, job)
      : job(watch));
    const lines = [
      `Scored ${formatCount(scored)}${rows === undefined ? '' : ` of ${formatCount(rows)}`} rows${typeof out === 'string' ? `, in ${out}` : ''}.`,
    ];
    const figures = Object.entries(SCORE_NAMES).flatMap(([key, name]) => {
      const value = scores?.[key as keyof typeof SCORE_NAMES];
      return value === undefined ? [] : [`${name} ${value.toPrecision(4)}`];
    });
    if (figures.length > 0) lines.push(`Against their labels: ${figures.join(', ')}.`);
    // Without --out, standard output is the CSV.
    if (role === 'leader' && out === undefined) lines.forEach((line) => watch.logger.info(line));
    else printLines(...lines);
  });
}
