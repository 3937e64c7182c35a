// What pandas notes in a Parquet file's metadata, and Parquet's own schema does not show.
import type { FileMetaData } from 'hyparquet';
import { z } from 'zod';
import { parseJson } from '../../../../core/text.js';

const rangeIndex = z.object({ name: z.string(), start: z.int(), stop: z.int(), step: z.int() });
const notes = z.object({
  index_columns: z.array(z.unknown()),
  columns: z.array(z.object({ field_name: z.unknown(), numpy_type: z.unknown() })),
});

export interface PandasNotes {
  /** A named index of evenly spaced integers, for which pandas stores no column. */
  rangeIndex?: z.infer<typeof rangeIndex>;
  /** The unit of each column of durations. */
  durationUnits: Map<unknown, string | undefined>;
}

export function pandasNotes(metadata: FileMetaData): PandasNotes {
  const json = metadata.key_value_metadata?.find(({ key }) => key === 'pandas')?.value ?? '';
  const { index_columns: indices = [], columns = [] } = notes.safeParse(parseJson(json)).data ?? {};
  const range = rangeIndex.safeParse(indices[0]).data;
  // A tool that filters or splits the table copies the notes, which then describe other rows.
  const isCurrent = range && Math.ceil((range.stop - range.start) / range.step) === Number(metadata.num_rows);
  const unitOf = (type: unknown): string | undefined => /^timedelta64\[([mun]?s)\]$/.exec(String(type))?.[1];
  return {
    rangeIndex: isCurrent ? range : undefined,
    durationUnits: new Map(columns.map((column) => [column.field_name, unitOf(column.numpy_type)])),
  };
}
