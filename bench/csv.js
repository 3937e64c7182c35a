// Reading CSV: the rate, and the memory beside that of the encoded numbers. Usage: node bench/csv.js [ROWS]
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { Random } from '../dist/core/random.js';
import { formatBytes, formatCount } from '../dist/core/text.js';
import { encodeRows, inputSpecs, PreprocessFitter } from '../dist/data/features/preprocess.js';
import { readTable } from '../dist/data/table/read-table.js';

const ROUNDS = 3;
const COLUMNS = 30;
const WORDS = ['management', 'technician', 'services', 'retired', 'student'];

const decimal = (random) => (random.next() * 20 - 10).toFixed(6);
const word = (random) => WORDS[random.below(WORDS.length)];
const mixed = (random, column) => [decimal, () => random.below(100_000), word][column % 3](random);

const FILES = {
  decimals: { separator: ',', cell: decimal },
  'decimal commas': { separator: ';', cell: (random) => decimal(random).replace('.', ',') },
  'numbers and words': { separator: ',', cell: mixed },
  'the same in quotes': { separator: ',', cell: (random, column) => `"${mixed(random, column)}"` },
};

function writeFile(file, { separator, cell }, rowCount) {
  const random = new Random('csv');
  const columns = [...Array(COLUMNS).keys()];
  const line = (id, cells) => `${id}${separator}${cells.join(separator)}\n`;
  fs.writeFileSync(file, line('id', columns));
  for (let start = 0; start < rowCount; start += 10_000) {
    const lines = Array.from({ length: Math.min(10_000, rowCount - start) }, (_, i) =>
      line(
        `customer-${start + i}`,
        columns.map((column) => cell(random, column)),
      ),
    );
    fs.appendFileSync(file, lines.join(''));
  }
}

/** Runs in a process of its own, so that the peak is this file's. */
async function measure(file) {
  const restingBytes = process.memoryUsage.rss();
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  const beganMs = performance.now();
  const table = await readTable(file);
  const readMs = performance.now() - beganMs;
  const peakBytes = process.resourceUsage().maxRSS * 1024 - restingBytes;

  const rows = new Int32Array(table.rowCount).map((_, row) => row);
  const fitter = new PreprocessFitter(table.schema, { mode: 'auto' });
  fitter.add(table, rows);
  const preprocess = fitter.finish();
  encodeRows(preprocess, table, rows);
  const encodeMs = performance.now() - beganMs - readMs;
  const encodedBytes = rows.length * inputSpecs(preprocess)[0].shape[1] * Float32Array.BYTES_PER_ELEMENT;
  return { readMs, encodeMs, peakBytes, encodedBytes, stallMs: delay.max / 1e6 };
}

export async function run(rowCount = 500_000) {
  console.log(`CSV: ${formatCount(rowCount)} rows of an id and ${COLUMNS} columns, the median of ${ROUNDS} reads`);
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'fedbridge-bench-'));
  const file = path.join(dir, 'data.csv');
  try {
    for (const [name, form] of Object.entries(FILES)) {
      writeFile(file, form, rowCount);
      const once = () => JSON.parse(execFileSync(process.execPath, [import.meta.filename, '--measure', file]));
      const rounds = Array.from({ length: ROUNDS }, once).sort((a, b) => a.readMs - b.readMs);
      const { readMs, encodeMs, peakBytes, encodedBytes, stallMs } = rounds[ROUNDS >> 1];
      console.log(
        `  ${name.padEnd(18)} ${(fs.statSync(file).size / 1e3 / readMs).toFixed(0)} MB/s, ` +
          `longest stall ${Math.round(stallMs)} ms; peak ${formatBytes(peakBytes)}, ` +
          `${(peakBytes / encodedBytes).toFixed(1)} times the ${formatBytes(encodedBytes)} encoded; ` +
          `fitting and encoding ${Math.round(encodeMs)} ms`,
      );
    }
  } finally {
    fs.rmSync(dir, { recursive: true });
  }
}

if (process.argv[1] === import.meta.filename) {
  if (process.argv[2] === '--measure') console.log(JSON.stringify(await measure(process.argv[3])));
  else await run(process.argv[2] && Number(process.argv[2]));
}
