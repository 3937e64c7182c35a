import { formatBytes } from '../../../../core/text.js';
import type { ByteFile } from '../../bytes.js';
import { dataError } from '../../faults.js';
import { MAX_RECORD_BYTES } from '../../limits.js';

/* A record is an 8-byte length, its checksum, the content, and the content's checksum. All are little-endian. */
const LENGTH_BYTES = 8;
const CHECKSUM_BYTES = 4;
const HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES;
export const FRAME_BYTES = HEADER_BYTES + CHECKSUM_BYTES;

const CASTAGNOLI = 0x82f63b78;
const MASK_DELTA = 0xa282ead8;
/** Entry `256 * k + byte` is the CRC of that byte followed by k zeros, so that eight bytes are taken at a time. */
const CRCS = new Int32Array(8 * 256).map((_, at) => {
  let crc = at & 0xff;
  for (let bit = 0; bit < 8 * (1 + (at >> 8)); bit++) crc = crc & 1 ? (crc >>> 1) ^ CASTAGNOLI : crc >>> 1;
  return crc;
});

/** The masked CRC-32C of the bytes from `start` to `end`. */
export function maskedChecksum(bytes: Buffer, start: number, end: number): number {
  let crc = -1;
  let i = start;
  for (; i + 8 <= end; i += 8) {
    crc =
      CRCS[1792 + ((crc ^ bytes[i]) & 0xff)] ^
      CRCS[1536 + (((crc >>> 8) ^ bytes[i + 1]) & 0xff)] ^
      CRCS[1280 + (((crc >>> 16) ^ bytes[i + 2]) & 0xff)] ^
      CRCS[1024 + ((crc >>> 24) ^ bytes[i + 3])] ^
      CRCS[768 + bytes[i + 4]] ^
      CRCS[512 + bytes[i + 5]] ^
      CRCS[256 + bytes[i + 6]] ^
      CRCS[bytes[i + 7]];
  }
  for (; i < end; i++) crc = CRCS[(crc ^ bytes[i]) & 0xff] ^ (crc >>> 8);
  crc = ~crc;
  return (((crc >>> 15) | (crc << 17)) + MASK_DELTA) >>> 0;
}

function isChecksummed(bytes: Buffer, start: number, end: number): boolean {
  return maskedChecksum(bytes, start, end) === bytes.readUInt32LE(end);
}

export function isTfRecord(head: Buffer): boolean {
  return head.length >= HEADER_BYTES && isChecksummed(head, 0, LENGTH_BYTES);
}

/** The contents of the records, a few at a time, with the number of the first. */
export async function* readRecords(file: ByteFile): AsyncIterable<{ records: Buffer[]; firstPlace: number }> {
  let place = 1;
  const damaged = (fault: string): Error => dataError(`${file.path}, record ${place}: ${fault}`);
  let pieces: Buffer[] = [];
  let heldBytes = 0;
  let neededBytes = HEADER_BYTES;
  for await (const chunk of file.chunks()) {
    pieces.push(chunk);
    if ((heldBytes += chunk.length) < neededBytes) continue;
    let bytes = Buffer.concat(pieces);
    const batch = { records: [] as Buffer[], firstPlace: place };
    for (neededBytes = HEADER_BYTES; bytes.length >= HEADER_BYTES; neededBytes = HEADER_BYTES, place++) {
      if (!isTfRecord(bytes)) throw damaged('the checksum of its length is wrong. Copy the file again.');
      const length = bytes.readUInt32LE(0) + bytes.readUInt32LE(4) * 2 ** 32;
      if (length > MAX_RECORD_BYTES) {
        throw damaged(`it is larger than the limit of ${formatBytes(MAX_RECORD_BYTES)}. Write one row to a record.`);
      }
      const end = HEADER_BYTES + length;
      neededBytes = end + CHECKSUM_BYTES;
      if (bytes.length < neededBytes) break;
      if (!isChecksummed(bytes, HEADER_BYTES, end)) throw damaged('its checksum is wrong. Copy the file again.');
      batch.records.push(bytes.subarray(HEADER_BYTES, end));
      bytes = bytes.subarray(neededBytes);
    }
    pieces = [bytes];
    heldBytes = bytes.length;
    yield batch;
  }
  if (heldBytes > 0) throw damaged('the file ends in the middle of it. Copy the file again.');
}
