// A table that Spark or Hive has written as a directory: its parts end to end, with the columns that folders name.
import { join } from 'node:path';
import { unescape } from 'node:querystring';
import { counted, flagOf, quoted } from '../../../core/text.js';
import { fold } from '../cells.js';
import { dataError, EmptyFileError, type Origin, readFailure } from '../faults.js';
import type { Cell, OpenOptions, RowSource } from '../row-source.js';
import { emptySource, openFile } from './detect-format.js';

const NULL_PARTITION = '__HIVE_DEFAULT_PARTITION__';
const MAX_WARNINGS = 5;

/** The columns that a part's folders give: `region=north/part-0` has the value `north` for `region`. */
export function partitionsOf(partId: string): Map<string, string | null> {
  const matches = partId.matchAll(/(?<=^|\/)([^/=]+)=([^/]*)(?=\/)/g);
  return new Map(
    [...matches].map(([, name, value]) => [unescape(name), value === NULL_PARTITION ? null : unescape(value)]),
  );
}

/** Adds the partition columns that the part does not store itself. */
export function withPartitions(part: RowSource, partitions: Map<string, string | null>): RowSource {
  const stored = new Set(part.names.map(fold));
  const added = [...partitions].filter(([name]) => !stored.has(fold(name)));
  if (added.length === 0) return part;
  const width = part.names.length;
  return {
    ...part,
    names: [...part.names, ...added.map(([name]) => name)],
    async *batches(wanted, maxRows) {
      const own = wanted.filter((index) => index < width);
      for await (const batch of part.batches(own, maxRows)) {
        for (const row of batch.rows) added.forEach(([, value], i) => (row[width + i] = value));
        yield batch;
      }
    },
  };
}

/** Places run on from part to part, and `locatePart` finds a place's own part and line again. */
export async function openParts(dir: string, partIds: readonly string[], options: OpenOptions): Promise<RowSource> {
  const parts = await openFilledParts(dir, partIds, options);
  if (parts.length === 0 && options.features) return emptySource(dir, options);
  if (parts.length === 0) throw new EmptyFileError(`Every file in ${dir} is empty. Check the path.`);
  const names = new Map<string, string>();
  for (const part of parts) for (const name of part.names) if (!names.has(fold(name))) names.set(fold(name), name);
  const keys = [...names.keys()];
  /** The last place before each part that has been reached. */
  const offsets: number[] = [];
  return {
    path: dir,
    unit: parts[0].unit,
    format: parts[0].format,
    names: [...names.values()],
    rowEstimate: parts.reduce((sum, part) => sum + part.rowEstimate, 0),
    describe: () => `one table in ${counted(parts.length, 'part')}, the first of them ${parts[0].describe()}`,
    warnings: () => parts.flatMap((part) => part.warnings?.() ?? []).slice(0, MAX_WARNINGS),
    locatePart: partLocator(
      parts.map(({ path, unit }) => ({ path, unit })),
      offsets,
    ),
    async checkUnchanged() {
      for (const part of parts) await part.checkUnchanged?.();
    },
    async *batches(wanted, maxRows) {
      let lastPlace = 0;
      for (const [at, part] of parts.entries()) {
        const offset = (offsets[at] = lastPlace);
        const indexOfKey = new Map(part.names.map((name, index) => [fold(name), index]));
        const indices = wanted.map((index) => indexOfKey.get(keys[index]) ?? -1);
        checkComplete(part, names.get(keys[wanted[indices.indexOf(-1)]]));
        const own = indices.filter((index) => index >= 0);
        try {
          for await (const { rows, places } of part.batches(own, maxRows)) {
            lastPlace = offset + (places[rows.length - 1] ?? lastPlace - offset);
            const arranged = rows.map((row) => {
              const cells = new Array<Cell>(keys.length);
              for (let i = 0; i < wanted.length; i++) cells[wanted[i]] = indices[i] < 0 ? null : row[indices[i]];
              return cells;
            });
            yield { rows: arranged, places: places.map((place) => offset + place) };
          }
        } catch (caught) {
          throw readFailure(part.path, caught);
        }
      }
    },
  };
}

async function openFilledParts(dir: string, partIds: readonly string[], options: OpenOptions): Promise<RowSource[]> {
  const parts: RowSource[] = [];
  for (const id of partIds) {
    const path = join(dir, id);
    try {
      const part = await openFile(path, options);
      checkDistinctNames(part);
      if (part.rowEstimate > 0) parts.push(withPartitions(part, partitionsOf(id)));
    } catch (caught) {
      if (!(caught instanceof EmptyFileError)) throw readFailure(path, caught);
    }
  }
  return parts;
}

function checkDistinctNames({ path, names }: RowSource): void {
  const seen = new Set<string>();
  const repeated = names.find((name) => name !== '' && seen.size === seen.add(fold(name)).size);
  if (repeated) throw dataError(`${path} has two columns named ${quoted(repeated)}. Give each a name of its own.`);
}

/** JSON and TFRecord writers leave out the fields that have no value. In other formats the part is of another table. */
function checkComplete({ path, format }: RowSource, absentName: string | undefined): void {
  if (absentName === undefined || format === 'json' || format === 'tfrecord') return;
  throw dataError(
    `${path} has no column ${quoted(absentName)}, which another part has. Name the column in ${flagOf('exclude')}, ` +
      `or choose the parts with ${flagOf('dataPathWildcard')}.`,
  );
}

/** Made apart from the source, so that a table which keeps it does not keep the parts' bytes alive. */
function partLocator(origins: readonly Origin[], offsets: readonly number[]): Origin['locatePart'] {
  return (place) => {
    const at = offsets.findLastIndex((offset) => offset < place);
    return { origin: origins[at], place: place - offsets[at] };
  };
}
