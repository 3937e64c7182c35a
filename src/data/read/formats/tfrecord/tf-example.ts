import { isUtf8 } from 'node:buffer';
import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import { type Cell, PackedFloats, type Scalar } from '../../row-source.js';
import { scannerOf } from './scanner.js';

/*
 * Example { Features features = 1 }
 * Features { map<string, Feature> feature = 1 }
 * Feature { oneof { BytesList = 1; FloatList = 2; Int64List = 3 } }, and each list is { repeated value = 1 }.
 */
const BYTES_LIST = 1;
const FLOAT_LIST = 2;
const INT64_LIST = 3;

/** A feature's name as it is written, and where in the row its values go. */
interface Feature {
  name: Buffer;
  slot: number | undefined;
}

/** Decodes `tf.train.Example` records into rows. */
export class ExampleReader {
  private bytes: Buffer = Buffer.alloc(0);
  private reader = new BinaryReader(this.bytes);
  /** The number of the field that was last entered. */
  private field = 0;
  /** The features of the last record, in its order. Most records repeat it, which saves decoding their names. */
  private readonly lastFeatures: (Feature | undefined)[] = [];

  /** `slotOf` says where in the row a feature goes; those without a slot are not decoded. */
  constructor(private readonly slotOf: (name: string) => number | undefined) {}

  /** The bytes in which the next records lie. */
  use(bytes: Buffer): void {
    this.bytes = bytes;
    this.reader = new BinaryReader(bytes);
  }

  /** Throws if the record is something else. */
  readInto(row: Cell[], start: number, end: number): void {
    const { reader } = this;
    let position = 0;
    for (reader.pos = start; reader.pos < end;) {
      const featuresEnd = this.enterField(end);
      // A SequenceExample's second field holds its sequences, which must not be lost in silence.
      if (this.field !== 1) throw new Error(`it has the field ${this.field}`);
      while (reader.pos < featuresEnd) this.readEntry(row, this.enterField(featuresEnd), position++);
    }
  }

  private readEntry(row: Cell[], entryEnd: number, position: number): void {
    const { reader } = this;
    let nameStart = entryEnd;
    let nameEnd = entryEnd;
    let start = entryEnd;
    let end = entryEnd;
    while (reader.pos < entryEnd) {
      const fieldEnd = this.enterField(entryEnd);
      if (this.field === 1) {
        nameStart = reader.pos;
        nameEnd = fieldEnd;
      } else {
        start = reader.pos;
        end = fieldEnd;
      }
      reader.pos = fieldEnd;
    }
    const { slot } = this.featureNamed(nameStart, nameEnd, position);
    if (slot !== undefined) row[slot] = this.packedFloats(start, end) ?? this.readFeature(start, end);
    reader.pos = entryEnd;
  }

  private featureNamed(start: number, end: number, position: number): Feature {
    const last = this.lastFeatures[position];
    let isSame = last?.name.length === end - start;
    for (let at = start; isSame && at < end; at++) isSame = this.bytes[at] === last?.name[at - start];
    if (last && isSame) return last;
    const name = this.bytes.subarray(start, end);
    return (this.lastFeatures[position] = { name, slot: this.slotOf(name.toString()) });
  }

  /** The feature, if it is one packed run of plain floats, as TensorFlow writes a vector. */
  private packedFloats(start: number, end: number): PackedFloats | undefined {
    const { reader } = this;
    reader.pos = start;
    if (start === end || this.enterField(end) !== end || this.field !== FLOAT_LIST || reader.pos === end) return;
    if (reader.tag()[1] !== WireType.LengthDelimited || this.endOfField(WireType.LengthDelimited, end) !== end) return;
    const { bytes } = this;
    const isPlain = (end - reader.pos) % 4 === 0 && scannerOf(bytes).arePlainFloats(reader.pos, end);
    if (!isPlain) return undefined;
    return new PackedFloats(new Uint8Array(bytes.buffer, bytes.byteOffset + reader.pos, end - reader.pos));
  }

  private readFeature(start: number, end: number): Cell {
    const { reader } = this;
    const values: Scalar[] = [];
    for (reader.pos = start; reader.pos < end;) {
      const listEnd = this.enterField(end);
      if (this.field !== BYTES_LIST) this.readNumbers(this.field, listEnd, values);
      else while (reader.pos < listEnd) values.push(this.textUpTo(this.enterField(listEnd)));
    }
    return values.length > 1 ? values : (values[0] ?? null);
  }

  private readNumbers(kind: number, listEnd: number, values: Scalar[]): void {
    const { reader } = this;
    if (kind !== FLOAT_LIST && kind !== INT64_LIST) throw new Error(`it has a list of kind ${kind}`);
    const unpacked = kind === FLOAT_LIST ? WireType.Bit32 : WireType.Varint;
    while (reader.pos < listEnd) {
      const wireType = reader.tag()[1];
      const end = wireType === unpacked ? reader.pos + 1 : this.endOfField(wireType, listEnd);
      while (reader.pos < end) values.push(kind === FLOAT_LIST ? reader.float() : this.integer());
    }
    if (reader.pos !== listEnd) throw new Error('a value runs past the end of its list');
  }

  private integer(): number | bigint {
    if (this.bytes[this.reader.pos] < 0x80) return this.bytes[this.reader.pos++];
    const value = BigInt(this.reader.int64());
    return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  }

  /** Bytes that are not text are given in hexadecimal. */
  private textUpTo(end: number): string {
    const { bytes, reader } = this;
    const start = reader.pos;
    reader.pos = end;
    const text = bytes.toString('utf8', start, end);
    const isText = !text.includes('\ufffd') || isUtf8(bytes.subarray(start, end));
    return isText ? text : `0x${bytes.toString('hex', start, end)}`;
  }

  /** Moves to the content of the next field, which must be a message or a string, and returns its end. */
  private enterField(outerEnd: number): number {
    const tag = this.reader.tag();
    this.field = tag[0];
    return this.endOfField(tag[1], outerEnd);
  }

  private endOfField(wireType: WireType, outerEnd: number): number {
    if (wireType !== WireType.LengthDelimited) throw new Error(`it has a field of wire type ${wireType}`);
    const length = this.reader.uint32();
    if (this.reader.pos + length > outerEnd) throw new Error('a field runs past the end of its message');
    return this.reader.pos + length;
  }
}
