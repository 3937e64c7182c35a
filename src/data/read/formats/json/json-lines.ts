import { messageOf } from '../../../../core/errors.js';
import { formatCount, printable } from '../../../../core/text.js';
import { fold } from '../../cells.js';
import type { TextFile, TextSample } from '../../decode-text.js';
import { dataError, locate, type Origin } from '../../faults.js';
import { BlankLineLimit } from '../../header.js';
import { MAX_COLUMNS, MAX_LINE_CHARS, MAX_ROWS } from '../../limits.js';
import type { RowSource } from '../../row-source.js';
import { asJsonRow, FieldMapper, type JsonRow, parseJsonExactly } from './objects.js';

/** Python's json module writes these, though JSON has no such values. */
const STRING_OR_NON_FINITE = /"[^"\\]*(?:\\.[^"\\]*)*"?|NaN|-?Infinity/g;

/** `isEnough` says whether the names found so far are all that will be asked for. */
export async function openJsonLines(
  text: TextFile,
  sample: TextSample,
  isEnough: (names: string[]) => boolean,
): Promise<RowSource> {
  const origin = { path: text.file.path, unit: 'line' } as const;
  const newline = sample.text.includes('\n') || !/\r\s*\{/.test(sample.text) ? '\n' : '\r';
  // There is no header, and any row may lack a field, so the names take a pass of their own.
  const keys = new Set<string>();
  let rowCount = 0;
  for await (const { objects } of readObjects(origin, text, newline)) {
    for (const object of objects) for (const key of Object.keys(object)) keys.add(key);
    if (keys.size > MAX_COLUMNS || (rowCount += objects.length) > MAX_ROWS || isEnough([...keys])) break;
  }
  const names = [...new Map([...keys].map((key) => [fold(key), key.trim()])).values()];
  return {
    ...origin,
    format: 'json',
    names,
    rowEstimate: sample.lineEstimate,
    describe: () => `JSON lines in ${text.describe()}`,
    warnings: () => text.warnings(),
    async *batches(wanted) {
      const mapper = new FieldMapper(origin, names, wanted);
      for await (const { objects, places } of readObjects(origin, text, newline)) {
        yield {
          rows: objects.map((object, i) => mapper.cellsOf(object, places[i]).map((cell) => cell ?? null)),
          places,
        };
      }
    },
  };
}

async function* readObjects(
  origin: Origin,
  text: TextFile,
  newline: string,
): AsyncIterable<{ objects: JsonRow[]; places: number[] }> {
  const blanks = new BlankLineLimit(origin);
  let place = 0;
  const parsed = (lines: string[]): { objects: JsonRow[]; places: number[] } => {
    const batch = { objects: [] as JsonRow[], places: [] as number[] };
    for (const line of lines) {
      place++;
      if (line.trim() === '') blanks.add(place, line.length);
      else {
        batch.objects.push(asJsonRow(parseLine(line, origin, place), origin, place));
        batch.places.push(place);
      }
    }
    return batch;
  };
  let rest = '';
  for await (const chunk of text.chunks()) {
    const lines = chunk.split(newline);
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? '';
    yield parsed(lines);
    if (rest.length > MAX_LINE_CHARS) {
      const limit = `the limit of ${formatCount(MAX_LINE_CHARS)} characters`;
      throw dataError(`${locate(origin, place + 1)} is longer than ${limit}. Write one row to a line.`);
    }
  }
  yield parsed([rest]);
}

function parseLine(line: string, origin: Origin, place: number): unknown {
  const quoteWord = (token: string): string => (token.startsWith('"') ? token : `"${token}"`);
  try {
    return parseJsonExactly(/NaN|Infinity/.test(line) ? line.replace(STRING_OR_NON_FINITE, quoteWord) : line);
  } catch (cause) {
    const reason = printable(messageOf(cause), 100);
    throw dataError(`${locate(origin, place)} is not valid JSON (${reason}). Write one whole object to a line.`, cause);
  }
}
