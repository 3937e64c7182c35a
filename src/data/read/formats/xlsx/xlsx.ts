import { readFile } from 'node:fs/promises';
import { deserialize } from 'node:v8';
import { messageOf } from '../../../../core/errors.js';
import { packagePath } from '../../../../core/package-path.js';
import { flagOf, printable, quoted } from '../../../../core/text.js';
import type { ByteFile } from '../../bytes.js';
import { dataError, EmptyFileError, listNames } from '../../faults.js';
import { findHeader, RowFilter } from '../../header.js';
import type { Batch, OpenOptions, RowSource, Scalar } from '../../row-source.js';
import { decoderThreads } from '../../threads.js';
import type { Sheet } from './worker.js';

export async function openWorkbook(file: ByteFile, options: OpenOptions): Promise<RowSource> {
  const { path } = file;
  const origin = { path, unit: 'row' } as const;
  const sheet = await readSheet(file, options);
  const sample = sheet.batches.length > 0 ? (deserialize(sheet.batches[0]) as Scalar[][]) : [];
  const rowNumbers = sample.map((_, i) => i + 1);
  const header = findHeader(sample, rowNumbers, options.keyNames);
  if (!header) throw new EmptyFileError(`${path}: the sheet ${quoted(sheet.name)} has no row of column names.`);

  // A sheet's columns cannot slip as those of a CSV row can, so cells beside the table are a column with no name.
  const names = sample[header.headerLine - 1].map((_, i) => header.names[i] ?? '');
  const warnings =
    options.sheet === undefined && sheet.others.length > 0
      ? [
          `${path}: only the sheet ${quoted(sheet.name)} is read. To read ${listNames(sheet.others)}, give ${flagOf('sheet')}.`,
        ]
      : [];
  let filter: RowFilter | undefined;
  return {
    ...origin,
    format: 'xlsx',
    names,
    headerLine: header.headerLine,
    rowEstimate: sheet.rowCount,
    describe: () => `Excel workbook, sheet ${quoted(sheet.name)}, header on row ${header.headerLine}`,
    warnings: () => [...warnings, ...(filter?.warnings() ?? [])],
    batches: () => readBatches(sheet, (filter = new RowFilter(origin, header))),
  };
}

function* readBatches({ batches }: Sheet, filter: RowFilter): Iterable<Batch> {
  let place = 0;
  for (const bytes of batches) {
    const places: number[] = [];
    const rows = (deserialize(bytes) as Scalar[][]).filter((row) => filter.isData(row, ++place) && places.push(place));
    yield { rows, places };
  }
}

async function readSheet({ path, held }: ByteFile, { sheet: name, keyNames, signal }: OpenOptions): Promise<Sheet> {
  const bytes = held ? Buffer.concat(held) : await readFile(path);
  const filename = packagePath('dist/data/read/formats/xlsx/worker.js');
  const reply = (await decoderThreads.run({ bytes, name, keyNames }, { filename, signal }).catch((cause: unknown) => {
    const reason = printable(messageOf(cause));
    throw dataError(`${path} cannot be read as a workbook (${reason}). Copy it again, or save it as CSV.`, cause);
  })) as Sheet | { refusal: string };
  if ('refusal' in reply) throw dataError(`${path} ${reply.refusal}`);
  return reply;
}
