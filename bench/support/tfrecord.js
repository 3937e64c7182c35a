// Writes tf.train.Example records, with their numbers packed as TensorFlow packs them.
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { maskedChecksum } from '../../dist/data/read/formats/tfrecord/frames.js';

const LIST_FIELDS = { string: 1, number: 2, bigint: 3 };

const withChecksum = (bytes) => [bytes, new Uint8Array(Uint32Array.of(maskedChecksum(bytes, 0, bytes.length)).buffer)];

/** Each feature is a list of texts, of numbers for floats, or of bigints. */
export function tfRecord(features) {
  const writer = new BinaryWriter();
  const open = (field) => writer.tag(field, WireType.LengthDelimited).fork();
  open(1);
  for (const [name, values] of Object.entries(features)) {
    const kind = typeof (values[0] ?? 0n);
    open(1).tag(1, WireType.LengthDelimited).string(name);
    open(2);
    open(LIST_FIELDS[kind]);
    if (kind === 'string') for (const value of values) writer.tag(1, WireType.LengthDelimited).string(value);
    else values.reduce((list, value) => list[kind === 'number' ? 'float' : 'int64'](value), open(1)).join();
    writer.join().join().join();
  }
  const content = Buffer.from(writer.join().finish());
  const length = Buffer.from(BigUint64Array.of(BigInt(content.length)).buffer);
  return Buffer.concat([...withChecksum(length), ...withChecksum(content)]);
}
