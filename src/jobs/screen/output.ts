import { csvLine } from '../../core/csv.js';
import { writeAtomically } from '../../core/files.js';
import type { Screening } from '../../metrics/information-value.js';

export interface AliasedColumn {
  alias: string;
  column: string;
  /** What each bin holds, in the order of their numbers. */
  bins: string[];
}

export async function writeScreening(
  { out, report }: { out?: string; report?: string },
  screening: Screening,
): Promise<void> {
  const lines = screening.columns.map(({ party, column, iv, bins }) =>
    csvLine([party, column, Number(iv.toPrecision(10)), screening.measure, bins.length]),
  );
  if (out !== undefined) await writeAtomically(out, ['party,column,iv,measure,bins\n', ...lines].join(''));
  if (report === undefined) return;
  const { screeningPage } = await import('../../observe/report/screening-page.js');
  await writeAtomically(report, screeningPage(screening).source);
}

export async function writeAliases({ out }: { out?: string }, aliases: readonly AliasedColumn[]): Promise<void> {
  const lines = aliases.flatMap(({ alias, column, bins }) =>
    bins.map((values, at) => csvLine([alias, column, at + 1, values])),
  );
  if (out !== undefined) await writeAtomically(out, ['alias,column,bin,values\n', ...lines].join(''));
}
