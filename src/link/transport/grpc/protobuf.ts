// Just enough protobuf for the messages that carry tensors, which must not be copied more than they have to be.
import { violation } from '../../channel/message.js';

export const WIRE = { varint: 0, fixed64: 1, bytes: 2, fixed32: 5 } as const;

/** Bytes at least this long are referred to; shorter ones are cheaper to copy. */
const SMALLEST_REFERENCE_BYTES = 64;
/** A shorter piece is cheaper to copy than to hand to a stream on its own. */
const SMALLEST_CHUNK_BYTES = 2 ** 12;
/** A flag, and then the message's length. */
export const GRPC_PREFIX_BYTES = 5;
const ALIGNMENT = 8;

type Piece = number[] | Uint8Array;

const isLong = (piece: Piece): boolean => piece.length >= SMALLEST_CHUNK_BYTES && !Array.isArray(piece);

/** Returns where it ends. */
function copyPiece(piece: Piece, target: Uint8Array, at: number): number {
  if (Array.isArray(piece)) for (let i = 0; i < piece.length; i++) target[at + i] = piece[i];
  else target.set(piece, at);
  return at + piece.length;
}

/** A message as a list of pieces. Scalars that are zero or empty are left out, as in proto3. */
export class Writer {
  length = 0;
  private readonly pieces: Piece[] = [];
  private tail?: number[];

  varint(value: number): this {
    if (!this.tail) this.pieces.push((this.tail = []));
    for (; value >= 128; value = Math.floor(value / 128), this.length++) this.tail.push((value % 128) | 128);
    this.tail.push(value);
    this.length++;
    return this;
  }

  number(field: number, value: number): this {
    return value === 0 ? this : this.varint(field * 8).varint(value);
  }

  string(field: number, value: string): this {
    return value === '' ? this : this.bytes(field, Buffer.from(value));
  }

  /** Written even if empty. Long bytes are read only when the message is copied out. */
  bytes(field: number, value: Uint8Array): this {
    this.varint(field * 8 + WIRE.bytes).varint(value.length);
    if (value.length < SMALLEST_REFERENCE_BYTES) {
      for (const byte of value) this.tail?.push(byte);
    } else {
      this.pieces.push(value);
      this.tail = undefined;
    }
    this.length += value.length;
    return this;
  }

  /** Written even if empty. */
  message(field: number, inner: Writer): this {
    this.varint(field * 8 + WIRE.bytes).varint(inner.length);
    for (const piece of inner.pieces) this.pieces.push(piece);
    this.tail = undefined;
    this.length += inner.length;
    return this;
  }

  /** Writes an ignored field, so that what starts `aheadBytes` after it lands aligned behind gRPC's prefix. */
  padding(field: number, aheadBytes: number): this {
    const tagAndLengthBytes = 2;
    const offset = GRPC_PREFIX_BYTES + this.length + tagAndLengthBytes + aheadBytes;
    return this.bytes(field, new Uint8Array((ALIGNMENT - (offset % ALIGNMENT)) % ALIGNMENT));
  }

  copy(target: Uint8Array, at: number): void {
    for (const piece of this.pieces) at = copyPiece(piece, target, at);
  }

  /** The long pieces as they are, and the short ones between them joined. The first chunk begins with spare bytes. */
  toChunks(spareBytes: number): [Buffer, ...Uint8Array[]] {
    const shortBytes = this.pieces.reduce((sum, piece) => sum + (isLong(piece) ? 0 : piece.length), spareBytes);
    const joined = Buffer.allocUnsafe(shortBytes);
    const chunks: Uint8Array[] = [];
    let from = 0;
    let at = spareBytes;
    for (const piece of this.pieces) {
      if (isLong(piece)) {
        chunks.push(joined.subarray(from, at), piece as Uint8Array);
        from = at;
      } else at = copyPiece(piece, joined, at);
    }
    if (at > from) chunks.push(joined.subarray(from));
    return chunks as [Buffer, ...Uint8Array[]];
  }

  toBuffer(): Buffer {
    const buffer = Buffer.allocUnsafe(this.length);
    this.copy(buffer, 0);
    return buffer;
  }
}

/** The bytes of a message field with a number under 16. */
export function fieldBytes(inner: Writer): number {
  return 1 + varintBytes(inner.length) + inner.length;
}

function varintBytes(value: number): number {
  return value < 128 ? 1 : 1 + varintBytes(Math.floor(value / 128));
}

/** Reads fields in turn. Anything malformed is a PROTOCOL_VIOLATION. */
export class Reader {
  field = 0;
  wireType = 0;

  constructor(
    private readonly source: Buffer,
    private at = 0,
    private readonly end = source.length,
  ) {}

  get isDone(): boolean {
    return this.at >= this.end;
  }

  /** Moves to the next field; false at the end. */
  next(): boolean {
    if (this.isDone) return false;
    const tag = this.varint();
    this.field = Math.floor(tag / 8);
    this.wireType = tag % 8;
    return true;
  }

  /** A bare varint, as in a packed list, that fits a JavaScript number. */
  varint(): number {
    let value = 0;
    for (let scale = 1; this.at < this.end && scale <= 2 ** 63; scale *= 128) {
      const byte = this.source[this.at++];
      value += (byte & 127) * scale;
      if (byte >= 128) continue;
      if (Number.isSafeInteger(value)) return value;
      break;
    }
    throw violation('a number is cut short or out of range');
  }

  /** A bare varint of all 64 bits. */
  bigVarint(): bigint {
    let value = 0n;
    for (let shift = 0n; this.at < this.end && shift < 70n; shift += 7n) {
      const byte = this.source[this.at++];
      value |= BigInt(byte & 127) << shift;
      if (byte < 128) return BigInt.asUintN(64, value);
    }
    throw violation('a number is cut short or out of range');
  }

  /** A bare value of a fixed width, as a view. */
  fixed(length: number): Buffer {
    this.advance(length);
    return this.source.subarray(this.at - length, this.at);
  }

  number(): number {
    this.expect(WIRE.varint);
    return this.varint();
  }

  /** Field 1 of a message whose other fields do not matter. */
  firstNumber(): number {
    let value = 0;
    while (this.next()) {
      if (this.field === 1) value = this.number();
      else this.skip();
    }
    return value;
  }

  /** A view, not a copy. */
  bytes(): Buffer {
    const from = this.span();
    return this.source.subarray(from, this.at);
  }

  string(maxBytes: number): string {
    const from = this.span();
    if (this.at - from > maxBytes) throw violation(`a text field is over ${maxBytes} bytes`);
    return this.source.toString('utf8', from, this.at);
  }

  message(): Reader {
    const from = this.span();
    return new Reader(this.source, from, this.at);
  }

  skip(): void {
    if (this.wireType === WIRE.bytes) this.span();
    else if (this.wireType === WIRE.fixed32) this.advance(4);
    else if (this.wireType === WIRE.fixed64) this.advance(8);
    else {
      this.expect(WIRE.varint);
      this.bigVarint();
    }
  }

  /** Passes over a length-delimited value, and returns where it began. */
  private span(): number {
    this.expect(WIRE.bytes);
    const length = this.varint();
    this.advance(length);
    return this.at - length;
  }

  private advance(length: number): void {
    if (length > this.end - this.at) throw violation('a message is cut short');
    this.at += length;
  }

  private expect(wireType: number): void {
    if (this.wireType !== wireType) throw violation(`field ${this.field} has the wrong wire type`);
  }
}
