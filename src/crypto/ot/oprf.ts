// The batched oblivious pseudorandom function of Kolesnikov, Kumaresan, Rosulek and Trieu (ePrint 2016/799), by OT
// extension. Every row has a function of its own, from 16-byte items to tags. The receiver learns the tag of one item
// for each row. The sender can compute any item's tag, and does not learn which item the receiver chose.
//
// 480 base OTs give the receiver two seeds for each column, and the sender the one that its secret bit s names. Each
// seed is expanded to a column of bits. With rows T and T' from its two sets of seeds, and the codeword C(x), the
// receiver sends U = T ^ T' ^ C(x), and its tag is H(T). With rows G, the sender's tag of y is H(G ^ ((U ^ C(y)) & s)).
import { randomBytes } from 'node:crypto';
import { deriveSeed } from '../../core/random.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { BLOCK_BYTES, type BlockCipher, blockCipher } from '../aes.js';
import { chooseSeeds, offerSeeds } from './base-ot.js';
import { createWorkspace, ROW_BYTES, type Workspace } from './kernels.js';

/** Two codewords of 480 bits differ in fewer than 128 places with a chance of 2^-83. */
export const CODE_BYTES = 60;
export const TAG_BYTES = 12;
const COLUMNS = 8 * CODE_BYTES;
/** Items are encoded this many at a time, which keeps the work in the cache. */
const SLICE_ITEMS = 1024;

/** `context` is known to both parties, and fresh in each run. */
export interface ReceiverKeys {
  context: Uint8Array;
  seeds: [Uint8Array, Uint8Array];
}

export interface SenderKeys {
  context: Uint8Array;
  seeds: Uint8Array;
  secret: Uint8Array;
}

export async function setUpReceiver(exchange: Exchange, context: Uint8Array): Promise<ReceiverKeys> {
  return { context, seeds: await offerSeeds(exchange, context, COLUMNS) };
}

export async function setUpSender(exchange: Exchange, context: Uint8Array): Promise<SenderKeys> {
  const secret = randomBytes(CODE_BYTES);
  return { context, seeds: await chooseSeeds(exchange, context, secret), secret };
}

function columnCiphers(seeds: Uint8Array): BlockCipher[] {
  return Array.from({ length: COLUMNS }, (_, i) => blockCipher(seeds.subarray(i * BLOCK_BYTES, (i + 1) * BLOCK_BYTES)));
}

type Arrays =
  'columns' | 'rows' | 'otherRows' | 'corrections' | 'planes' | 'secret' | 'indices' | 'blocks' | 'lengths' | 'tags';

/** What both sides do with a batch of `rowCount` rows, which is a multiple of 128. */
class Extension {
  protected readonly workspace: Workspace<Arrays>;
  private readonly codeCiphers: BlockCipher[];

  constructor(
    context: Uint8Array,
    protected readonly rowCount: number,
    maxSliceTags: number,
  ) {
    this.codeCiphers = [1, 2, 3, 4].map((i) =>
      blockCipher(deriveSeed('fedbridge oprf v1 code', context, i).subarray(0, BLOCK_BYTES)),
    );
    this.workspace = createWorkspace({
      columns: rowCount * CODE_BYTES,
      rows: rowCount * ROW_BYTES,
      otherRows: rowCount * ROW_BYTES,
      corrections: rowCount * CODE_BYTES,
      planes: SLICE_ITEMS * ROW_BYTES,
      secret: ROW_BYTES,
      indices: maxSliceTags * 4,
      blocks: maxSliceTags * ROW_BYTES,
      lengths: maxSliceTags * 4,
      tags: maxSliceTags * TAG_BYTES,
    });
    const { at, words } = this.workspace;
    words.fill(ROW_BYTES, at.lengths / 4, at.lengths / 4 + maxSliceTags);
  }

  /** AES in counter mode, with the batch's number in the counter's top word, so that no two batches share a stream. */
  protected expand(ciphers: BlockCipher[], batch: number, rows: number): void {
    const { kernels, at, bytes } = this.workspace;
    const counters = Buffer.alloc(this.rowCount / 8);
    for (let from = 0; from < counters.length; from += BLOCK_BYTES) {
      counters.writeUInt32BE(batch, from);
      counters.writeUInt32BE(from / BLOCK_BYTES, from + 12);
    }
    ciphers.forEach((cipher, column) => bytes.set(cipher(counters), at.columns + column * counters.length));
    kernels.transpose(at.columns, this.rowCount, rows, batch * this.rowCount);
  }

  /** Puts the codewords of each slice of the items in `planes`, and calls `handle`. */
  protected forEachSlice(items: Uint8Array, handle: (first: number, count: number) => void): void {
    const { at, bytes } = this.workspace;
    for (let first = 0; first * BLOCK_BYTES < items.length; first += SLICE_ITEMS) {
      const slice = items.subarray(first * BLOCK_BYTES, (first + SLICE_ITEMS) * BLOCK_BYTES);
      this.codeCiphers.forEach((cipher, plane) => bytes.set(cipher(slice), at.planes + plane * slice.length));
      handle(first, slice.length / BLOCK_BYTES);
    }
  }

  /** The result is valid until the next call. */
  protected hashRows(rows: number, count: number): Uint8Array {
    const { kernels, at, bytes } = this.workspace;
    kernels.hashBlocks(rows, at.lengths, count, at.tags, TAG_BYTES);
    return bytes.subarray(at.tags, at.tags + count * TAG_BYTES);
  }
}

export class OprfReceiver extends Extension {
  private readonly ciphers: BlockCipher[][];

  constructor({ context, seeds }: ReceiverKeys, rowCount: number) {
    super(context, rowCount, SLICE_ITEMS);
    this.ciphers = seeds.map(columnCiphers);
  }

  /**
   * Takes one item for each row, and fills in its tag and its correction, which goes to the sender. A batch number
   * must never be used twice: the sender could XOR the two corrections, and test guesses against the result.
   */
  choose(batch: number, items: Uint8Array, corrections: Uint8Array, tags: Uint8Array): void {
    const { kernels, at, bytes } = this.workspace;
    this.expand(this.ciphers[0], batch, at.rows);
    this.expand(this.ciphers[1], batch, at.otherRows);
    this.forEachSlice(items, (first, count) => {
      const [rows, otherRows] = [at.rows + first * ROW_BYTES, at.otherRows + first * ROW_BYTES];
      kernels.makeCorrections(rows, otherRows, at.planes, count, at.corrections);
      corrections.set(bytes.subarray(at.corrections, at.corrections + count * CODE_BYTES), first * CODE_BYTES);
      tags.set(this.hashRows(rows, count), first * TAG_BYTES);
    });
  }
}

export class OprfSender extends Extension {
  private readonly ciphers: BlockCipher[];

  /** Each item is evaluated in `rowsPerItem` rows. */
  constructor(
    { context, seeds, secret }: SenderKeys,
    rowCount: number,
    private readonly rowsPerItem: number,
  ) {
    super(context, rowCount, SLICE_ITEMS * rowsPerItem);
    this.ciphers = columnCiphers(seeds);
    this.workspace.bytes.set(secret, this.workspace.at.secret);
  }

  /** Fills in a tag for each entry of `rows`, which lists the rows of the first item, then those of the next. */
  evaluate(batch: number, corrections: Uint8Array, items: Uint8Array, rows: Int32Array, tags: Uint8Array): void {
    const { rowsPerItem } = this;
    const { kernels, at, bytes, words } = this.workspace;
    this.expand(this.ciphers, batch, at.rows);
    bytes.set(corrections, at.corrections);
    kernels.applyCorrections(at.rows, at.corrections, at.secret, this.rowCount);
    this.forEachSlice(items, (first, count) => {
      words.set(rows.subarray(first * rowsPerItem, (first + count) * rowsPerItem), at.indices / 4);
      kernels.encodeItems(at.rows, at.planes, at.secret, at.indices, rowsPerItem, count, at.blocks);
      tags.set(this.hashRows(at.blocks, count * rowsPerItem), first * rowsPerItem * TAG_BYTES);
    });
  }
}
