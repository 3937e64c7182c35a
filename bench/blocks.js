// Reading a directory of blocks, beside the same rows as one file. Usage: node bench/blocks.js
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { Random } from '../dist/core/random.js';
import { formatCount } from '../dist/core/text.js';
import { Source } from '../dist/data/table/source.js';

const ROUNDS = 5;
/** Training reads a block to fit the labels, to match it, and then in each epoch. */
const PASSES = 10;
const SHAPES = [
  { blockCount: 1000, rowCount: 20, columnCount: 15 },
  { blockCount: 20, rowCount: 500, columnCount: 392 },
];

function writeData(dir, { blockCount, rowCount, columnCount }) {
  const random = new Random('blocks');
  const columns = [...Array(columnCount).keys()];
  const header = `id,label,${columns.map((column) => `x${column}`).join()}\n`;
  const cell = (column) => (column % 5 === 4 ? `kind${random.below(6)}` : (random.next() * 100).toFixed(2));
  const blocks = Array.from({ length: blockCount }, (_, block) =>
    Array.from({ length: rowCount }, (_, row) => `c${block}-${row},${row % 2},${columns.map(cell).join()}\n`).join(''),
  );
  fs.mkdirSync(path.join(dir, 'blocks'));
  blocks.forEach((rows, block) => fs.writeFileSync(path.join(dir, 'blocks', `${block}.csv`), header + rows));
  fs.writeFileSync(path.join(dir, 'file.csv'), header + blocks.join(''));
}

/** The CPU in ms after the first pass, and after all. */
async function cpuOfReading(data) {
  const before = process.cpuUsage();
  const source = await Source.open(data, { labelColumn: 'label' });
  const spentMs = [];
  for (let pass = 0; pass < PASSES; pass++) {
    for (const id of source.blockIds) await source.read(id);
    const { user, system } = process.cpuUsage(before);
    spentMs.push((user + system) / 1000);
  }
  return { first: spentMs[0], all: spentMs.at(-1) };
}

export async function run() {
  console.log(`Blocks: CPU beside the same rows as one file, the median of ${ROUNDS} rounds`);
  for (const shape of SHAPES) {
    const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'fedbridge-bench-'));
    try {
      writeData(dir, shape);
      const rounds = [];
      for (let round = 0; round < ROUNDS; round++) {
        const file = await cpuOfReading(path.join(dir, 'file.csv'));
        const blocks = await cpuOfReading(path.join(dir, 'blocks'));
        rounds.push({ file: file.all, ...blocks });
      }
      const [file, first, all] = ['file', 'first', 'all'].map(
        (key) => rounds.map((round) => round[key]).sort((a, b) => a - b)[ROUNDS >> 1],
      );
      console.log(
        `  ${formatCount(shape.blockCount)} blocks of ${shape.rowCount} rows and ${shape.columnCount} columns: ` +
          `the file ${Math.round(file)} ms; one pass ${(first / file).toFixed(1)} times that, ` +
          `${PASSES} passes ${(all / file).toFixed(1)} times`,
      );
    } finally {
      fs.rmSync(dir, { recursive: true });
    }
  }
}

if (process.argv[1] === import.meta.filename) await run();
