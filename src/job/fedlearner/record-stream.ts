// Fedlearner's batches: the records of successive blocks end to end, with only the final short batch dropped.
import type { Bridge } from '../../connect.js';
import { awaitedLater } from '../../core/deferred.js';
import { FedbridgeError } from '../../core/errors.js';
import { arrayOf, bytesOf } from '../../core/tensor.js';
import type { NumericArray, NumericDType, Tensors } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { encodeRows } from '../../data/preprocess.js';
import type { Preprocess } from '../../data/preprocess.js';
import type { Table } from '../../data/table.js';
import { loggerOf } from '../options.js';
import { joined } from '../scores.js';
import { WHOLE_FILE, allRows } from '../source.js';
import { gather } from '../training/dataset.js';
import type { Labels, ReadLabels, Rows } from '../training/dataset.js';
import type { Inputs } from '../training/inputs.js';

export interface Records extends Rows {
  ids: string[];
  epoch: number;
  /** How much of the epoch's blocks has been read. */
  epochFraction: number;
}

/** The blocks to read, in turn. A single file is not announced: both parties just read theirs in each epoch. */
async function* agreedBlocks(bridge: Bridge, { options, source }: Inputs): AsyncGenerator<string> {
  const { role, epochs = 1 } = options;
  if (source.layout === 'file') {
    for (let epoch = 0; epoch < epochs; epoch++) yield WHOLE_FILE;
  } else if (role === 'follower') {
    for (let id; (id = await bridge.nextBlock()) !== undefined;) yield id;
  } else {
    for (let epoch = 0; epoch < epochs; epoch++) {
      for (const id of source.blockIds) {
        if (await bridge.offerBlock(id)) yield id;
        else loggerOf(options).warn(`The follower refused the block ${quoted(id)}, so it is left out.`);
      }
    }
    await bridge.offerBlock('');
  }
}

/** Reads each block while the one before it is in use. */
async function* tables(
  bridge: Bridge,
  inputs: Inputs,
): AsyncGenerator<{ table: Table; epoch: number; blocksDone: number }> {
  const ids = agreedBlocks(bridge, inputs);
  const readNext = async (): Promise<{ id: string; table: Table } | undefined> => {
    const next = await ids.next();
    return next.done ? undefined : { id: next.value, table: await inputs.source.read(next.value) };
  };
  // Later epochs repeat the ids, which is the only sign of them that a follower gets.
  const seen = new Set<string>();
  let epoch = 1;
  for (let current = await readNext(); current;) {
    const ahead = awaitedLater(readNext());
    if (seen.has(current.id)) {
      seen.clear();
      epoch++;
    }
    yield { table: current.table, epoch, blocksDone: seen.size };
    seen.add(current.id);
    current = await ahead;
  }
}

export async function* recordBatches(
  bridge: Bridge,
  inputs: Inputs,
  preprocess: Preprocess,
  readLabels?: ReadLabels,
): AsyncGenerator<Records> {
  const batchSize = inputs.options.batchSize as number;
  let pieces: (Rows & { ids: string[] })[] = [];
  let held = 0;
  for await (const { table, epoch, blocksDone } of tables(bridge, inputs)) {
    const rows = allRows(table);
    const block = { features: encodeRows(preprocess, table, rows), labels: readLabels?.(table, rows) };
    checkLabelled(table, block.labels);
    for (let from = 0; from < rows.length;) {
      const to = Math.min(rows.length, from + batchSize - held);
      pieces.push({ ...gather(block, rows.subarray(from, to)), ids: table.ids?.slice(from, to) ?? [] });
      held += to - from;
      from = to;
      if (held < batchSize) continue;
      const epochFraction = (blocksDone + to / rows.length) / inputs.source.blockIds.length;
      yield { ...joinRows(pieces), ids: pieces.flatMap(({ ids }) => ids), epoch, epochFraction };
      [pieces, held] = [[], 0];
    }
  }
}

function checkLabelled(table: Table, labels: Labels | undefined): void {
  const row = labels?.actual.findIndex(Number.isNaN) ?? -1;
  if (row < 0) return;
  const fault = `${table.path}: the record at ${table.places[row]} has no usable label`;
  throw new FedbridgeError(
    'INVALID_DATA',
    `${fault}, and Fedlearner's protocol cannot leave a row out. Remove it on both sides.`,
  );
}

function joinRows(pieces: Rows[]): Rows {
  if (pieces.length === 1) return pieces[0];
  const rowCount = pieces.reduce((sum, piece) => sum + piece.rowCount, 0);
  const inputs: Tensors = {};
  for (const [name, { dtype, shape }] of Object.entries(pieces[0].inputs)) {
    const bytes = Buffer.concat(pieces.map((piece) => bytesOf(piece.inputs[name].data as NumericArray)));
    inputs[name] = { dtype, shape: [rowCount, ...shape.slice(1)], data: arrayOf(dtype as NumericDType, bytes) };
  }
  const labelsBy = (kind: keyof Labels): Float32Array => joined(pieces.map(({ labels }) => (labels as Labels)[kind]));
  return { rowCount, inputs, labels: pieces[0].labels && { actual: labelsBy('actual'), seen: labelsBy('seen') } };
}
