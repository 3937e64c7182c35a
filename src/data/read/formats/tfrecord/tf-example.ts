import { isUtf8 } from 'node:buffer';
import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import type { Cell, Scalar } from '../../row-source.js';

/*
 * Example { Features features = 1 }
 * Features { map<string, Feature> feature = 1 }
 * Feature { oneof { BytesList = 1; FloatList = 2; Int64List = 3 } }, and each list is { repeated value = 1 }.
 */
const BYTES_LIST = 1;
const FLOAT_LIST = 2;
const INT64_LIST = 3;

/** Walks the features of one `tf.train.Example`. It throws if the record is something else. */
export class ExampleReader {
  private readonly reader: BinaryReader;

  constructor(private readonly record: Buffer) {
    this.reader = new BinaryReader(record);
  }

  /** `slotOf` says where in the row a feature goes; those without a slot are not decoded. */
  readInto(row: Cell[], slotOf: (name: string) => number | undefined): void {
    this.forEachMessage(this.record.length, (field, featuresEnd) => {
      // A SequenceExample's second field holds its sequences, which must not be lost in silence.
      if (field !== 1) throw new Error(`it has the field ${field}`);
      this.forEachMessage(featuresEnd, (_, entryEnd) => this.readEntry(entryEnd, row, slotOf));
    });
  }

  private readEntry(entryEnd: number, row: Cell[], slotOf: (name: string) => number | undefined): void {
    const { reader } = this;
    let name = '';
    let [start, end] = [entryEnd, entryEnd];
    this.forEachMessage(entryEnd, (field, fieldEnd) => {
      if (field === 1) name = this.record.toString('utf8', reader.pos, fieldEnd);
      else [start, end] = [reader.pos, fieldEnd];
    });
    const slot = slotOf(name);
    if (slot === undefined) return;
    let values: Scalar[] = [];
    reader.pos = start;
    this.forEachMessage(end, (kind, listEnd) => {
      const floats = kind === FLOAT_LIST && values.length === 0 ? this.packedFloats(listEnd) : undefined;
      if (floats) values = floats;
      else this.readList(kind, listEnd, values);
    });
    row[slot] = values.length > 1 ? values : (values[0] ?? null);
  }

  /** A list that is one packed run, as TensorFlow writes it. An array of nothing but floats holds them without boxes. */
  private packedFloats(listEnd: number): number[] | undefined {
    const { reader, record } = this;
    const listStart = reader.pos;
    const isPacked = listStart < listEnd && reader.tag()[1] === WireType.LengthDelimited;
    if (
      !isPacked ||
      this.endOfField(WireType.LengthDelimited, listEnd) !== listEnd ||
      (listEnd - reader.pos) % 4 !== 0
    ) {
      reader.pos = listStart;
      return undefined;
    }
    const view = new DataView(record.buffer, record.byteOffset + reader.pos, listEnd - reader.pos);
    const floats = new Array<number>(view.byteLength / 4);
    for (let i = 0; i < floats.length; i++) floats[i] = view.getFloat32(4 * i, true);
    return floats;
  }

  private readList(kind: number, listEnd: number, values: Scalar[]): void {
    const { reader } = this;
    const unpacked = kind === FLOAT_LIST ? WireType.Bit32 : WireType.Varint;
    if (kind === BYTES_LIST) return this.forEachMessage(listEnd, (_, end) => values.push(this.textUpTo(end)));
    if (kind !== FLOAT_LIST && kind !== INT64_LIST) throw new Error(`it has a list of kind ${kind}`);
    const readNumber = (): Scalar => (kind === FLOAT_LIST ? reader.float() : this.integer());
    while (reader.pos < listEnd) {
      const [, wireType] = reader.tag();
      if (wireType === unpacked) values.push(readNumber());
      else {
        const end = this.endOfField(wireType, listEnd);
        while (reader.pos < end) values.push(readNumber());
      }
    }
    if (reader.pos !== listEnd) throw new Error('a value runs past the end of its list');
  }

  private integer(): number | bigint {
    const value = BigInt(this.reader.int64());
    return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  }

  /** Bytes that are not text are given in hexadecimal. */
  private textUpTo(end: number): string {
    const bytes = this.record.subarray(this.reader.pos, end);
    return isUtf8(bytes) ? bytes.toString() : `0x${bytes.toString('hex')}`;
  }

  /** Visits each field of a message that holds only messages and strings, with the reader at the field's content. */
  private forEachMessage(end: number, visit: (field: number, fieldEnd: number) => void): void {
    const { reader } = this;
    while (reader.pos < end) {
      const [field, wireType] = reader.tag();
      const fieldEnd = this.endOfField(wireType, end);
      visit(field, fieldEnd);
      reader.pos = fieldEnd;
    }
  }

  private endOfField(wireType: WireType, outerEnd: number): number {
    if (wireType !== WireType.LengthDelimited) throw new Error(`it has a field of wire type ${wireType}`);
    const length = this.reader.uint32();
    if (this.reader.pos + length > outerEnd) throw new Error('a field runs past the end of its message');
    return this.reader.pos + length;
  }
}
