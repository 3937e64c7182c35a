// A table-driven protobuf codec. It keeps unknown fields, and starts faster than generated code, which loads descriptors.
import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire';

/** `int` and `long` are both varints; a `long` keeps all 64 bits. */
type Scalar = 'int' | 'long' | 'float' | 'double' | 'string' | 'bytes';
type Field = readonly [name: string, kind: Scalar | (() => Schema), repeated?: 'repeated'];

/** A message's fields by number. */
export type Schema = Readonly<Record<number, Field | undefined>>;

export interface Message {
  /** Fields that the schema does not list, with their tags, kept for writing. */
  unknownFields?: Uint8Array[];
}

const MAX_DEPTH = 64;

interface ScalarCodec {
  wireType: WireType;
  read(reader: BinaryReader): unknown;
  write(writer: BinaryWriter, value: unknown): void;
}

const { Varint, Bit32, Bit64, LengthDelimited } = WireType;

const SCALARS: Record<Scalar, ScalarCodec> = {
  int: { wireType: Varint, read: (from) => Number(from.int64()), write: (to, value: number) => to.int64(value) },
  long: { wireType: Varint, read: (from) => BigInt(from.int64()), write: (to, value: bigint) => to.int64(value) },
  float: { wireType: Bit32, read: (from) => from.float(), write: (to, value: number) => to.float(value) },
  double: { wireType: Bit64, read: (from) => from.double(), write: (to, value: number) => to.double(value) },
  string: { wireType: LengthDelimited, read: (from) => from.string(), write: (to, value: string) => to.string(value) },
  bytes: { wireType: LengthDelimited, read: (from) => from.bytes(), write: (to, value: Uint8Array) => to.bytes(value) },
};

function readValues(reader: BinaryReader, wireType: WireType, [name, kind, repeated]: Field, depth: number): unknown[] {
  if (typeof kind === 'function') {
    if (wireType === LengthDelimited) return [decode(kind(), reader.bytes(), depth + 1)];
  } else if (wireType === SCALARS[kind].wireType) {
    return [SCALARS[kind].read(reader)];
  } else if (repeated && wireType === LengthDelimited) {
    const packed = new BinaryReader(reader.bytes());
    const values = [];
    while (packed.pos < packed.len) values.push(SCALARS[kind].read(packed));
    return values;
  }
  throw new Error(`the field ${name} has the wrong type`);
}

/** Throws a plain Error on malformed bytes. Byte fields are views of `bytes`; repeated fields are always present. */
export function decode(schema: Schema, bytes: Uint8Array, depth = 0): Message {
  if (depth > MAX_DEPTH) throw new Error('it is nested too deeply');
  const message: Message & Record<string, unknown> = {};
  for (const field of Object.values(schema)) if (field?.[2]) message[field[0]] = [];
  const reader = new BinaryReader(bytes);
  while (reader.pos < reader.len) {
    const start = reader.pos;
    const [number, wireType] = reader.tag();
    const field = schema[number];
    if (!field) {
      reader.skip(wireType, number);
      (message.unknownFields ??= []).push(bytes.subarray(start, reader.pos));
      continue;
    }
    const [name, , repeated] = field;
    for (const value of readValues(reader, wireType, field, depth)) {
      if (repeated) (message[name] as unknown[]).push(value);
      else message[name] = value;
    }
  }
  return message;
}

function writeField(writer: BinaryWriter, number: number, [, kind, repeated]: Field, values: unknown[]): void {
  if (typeof kind === 'function') {
    for (const value of values)
      writeMessage(writer.tag(number, LengthDelimited).fork(), kind(), value as Message).join();
  } else if (repeated && SCALARS[kind].wireType !== LengthDelimited) {
    writer.tag(number, LengthDelimited).fork();
    for (const value of values) SCALARS[kind].write(writer, value);
    writer.join();
  } else {
    for (const value of values) SCALARS[kind].write(writer.tag(number, SCALARS[kind].wireType), value);
  }
}

function writeMessage(writer: BinaryWriter, schema: Schema, message: Message): BinaryWriter {
  for (const [number, field] of Object.entries(schema)) {
    const value = field && (message as Record<string, unknown>)[field[0]];
    if (!field || value === undefined) continue;
    const values = field[2] ? (value as unknown[]) : [value];
    if (values.length > 0) writeField(writer, Number(number), field, values);
  }
  for (const bytes of message.unknownFields ?? []) writer.raw(bytes);
  return writer;
}

export function encode(schema: Schema, message: Message): Uint8Array {
  return writeMessage(new BinaryWriter(), schema, message).finish();
}
