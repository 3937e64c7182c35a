// A run's report. run-files.ts reads the run directory, page.ts lays out the page, figures.ts and plot.ts draw its SVG
// charts, and markup.ts escapes all text.
import { join } from 'node:path';
import { writeAtomically } from '../../core/files.js';
import { RUN_FILES } from '../../run/store/files.js';
import { page } from './page.js';
import { readHistory, readSummary } from './run-files.js';

/** Draws `summary.json` and `metrics.jsonl` as `report.html`, which needs no network and holds no script. */
export async function writeReport(runDir: string): Promise<void> {
  const summary = await readSummary(runDir);
  const history = await readHistory(runDir, summary.keptEpoch);
  await writeAtomically(join(runDir, RUN_FILES.report), page(summary, history).source);
}
