// Fedlearner's batches: the records of successive blocks end to end, with only the final short batch dropped.
import type { Bridge } from '../../link/connect.js';
import { awaitedLater } from '../../core/deferred.js';
import { FedbridgeError } from '../../core/errors.js';
import { arrayOf, bytesOf, freeTensors, joined } from '../../core/tensor.js';
import type { NumericArray, NumericDType, Tensors } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { withRoomForLists } from '../../data/features/lists.js';
import { encodeRows } from '../../data/features/preprocess.js';
import type { Preprocess } from '../../data/features/preprocess.js';
import type { Table } from '../../data/table/table.js';
import { allRows } from '../../data/table/source.js';
import { gather } from '../../methods/network/steps/dataset.js';
import type { Labels, ReadLabels, Rows } from '../../methods/network/steps/dataset.js';
import type { NetworkInputs } from '../../methods/network/inputs.js';
import { wireIdOf } from './catalog.js';
import type { Block } from './dealer.js';

export interface Records extends Rows {
  /** Empty unless they are to be verified. */
  ids: string[];
  epoch: number;
  /** How much of the epoch's blocks has been read. */
  epochFraction: number;
  /** The turn of the block in which the batch begins. */
  turn: number;
}

/** Asks the party's master for the leader's next block, or tells it of the one that a follower was offered. */
type TakeBlock = (offered?: string) => Promise<Block | undefined>;

/** The leader offers its blocks. A single file is not announced: both parties just read theirs in each epoch. */
async function* ownBlocks(
  bridge: Bridge,
  { options, source, logger }: NetworkInputs,
  takeBlock: TakeBlock,
): AsyncGenerator<Block> {
  for (let block; (block = await takeBlock());) {
    const id = wireIdOf(block.id, options);
    if (source.layout === 'file' || (await bridge.offerBlock(id))) yield block;
    else logger.warn(`The follower refused the block ${quoted(id)}, so it is left out.`);
  }
  if (source.layout === 'blocks') await bridge.offerBlock('');
}

async function* offeredBlocks(
  bridge: Bridge,
  { options, source }: NetworkInputs,
  takeBlock: TakeBlock,
): AsyncGenerator<Block> {
  const byWireId = new Map(source.blockIds.map((id) => [wireIdOf(id, options), id]));
  for (let id; (id = await bridge.nextBlock()) !== undefined;) yield (await takeBlock(byWireId.get(id) ?? id)) as Block;
}

/** Reads each block while the one before it is in use. */
async function* tables(
  bridge: Bridge,
  inputs: NetworkInputs,
  takeBlock: TakeBlock,
): AsyncGenerator<Block & { table: Table }> {
  const { options, source } = inputs;
  const isLed = options.role === 'follower' && source.layout === 'blocks';
  const blocks = (isLed ? offeredBlocks : ownBlocks)(bridge, inputs, takeBlock);
  const readNext = async (): Promise<(Block & { table: Table }) | undefined> => {
    const next = await blocks.next();
    if (next.done) return undefined;
    // A follower may learn only from the leader's offers that there is a second epoch.
    const isNeededAgain = Math.max(next.value.epoch, options.epochs ?? 1) > 1;
    return { table: await source.read(next.value.id, isNeededAgain), ...next.value };
  };
  for (let current = await readNext(); current;) {
    const ahead = awaitedLater(readNext());
    yield current;
    current = await ahead;
  }
}

export async function* recordBatches(
  bridge: Bridge,
  inputs: NetworkInputs,
  {
    preprocess: fitted,
    readLabels,
    takeBlock,
  }: { preprocess: Preprocess; readLabels?: ReadLabels; takeBlock: TakeBlock },
): AsyncGenerator<Records> {
  const batchSize = inputs.options.batchSize as number;
  let preprocess = fitted;
  let pieces: (Rows & { ids: string[]; turn: number; table: Table; rows: Int32Array })[] = [];
  let held = 0;
  for await (const { table, turn, epoch, blocksDone } of tables(bridge, inputs, takeBlock)) {
    const rows = allRows(table);
    const widened = withRoomForLists(preprocess, table, rows);
    // The rows left over from earlier blocks must be padded as far as this block's.
    for (const piece of widened === preprocess ? [] : pieces) {
      piece.inputs = encodeRows(widened, piece.table, piece.rows).gather(allRows(piece));
    }
    preprocess = widened;
    const block = { features: encodeRows(preprocess, table, rows), labels: readLabels?.(table, rows) };
    checkLabelled(table, block.labels);
    for (let from = 0; from < rows.length;) {
      const to = Math.min(rows.length, from + batchSize - held);
      const part = rows.subarray(from, to);
      const ids = (inputs.options.verifyExampleIds && table.ids?.pick(part)) || [];
      pieces.push({ table, rows: part, ids, turn, ...gather(block, part) });
      held += to - from;
      from = to;
      if (held < batchSize) continue;
      const epochFraction = (blocksDone + to / rows.length) / inputs.source.blockIds.length;
      const { rowCount, inputs: tensors, labels } = joinRows(pieces);
      yield {
        rowCount,
        inputs: tensors,
        labels,
        ids: pieces.flatMap(({ ids }) => ids),
        epoch,
        epochFraction,
        turn: pieces[0].turn,
      };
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
  freeTensors(pieces.flatMap((piece) => Object.values(piece.inputs)));
  const labelsBy = (kind: 'actual' | 'seen'): Float32Array =>
    joined(pieces.map(({ labels }) => (labels as Labels)[kind]));
  return { rowCount, inputs, labels: pieces[0].labels && { actual: labelsBy('actual'), seen: labelsBy('seen') } };
}
