import { formatBytes } from '../../../../core/text.js';
import type { ByteFile } from '../../bytes.js';
import { dataError } from '../../faults.js';
import { MAX_RECORD_BYTES } from '../../limits.js';
import { scannerOf } from './scanner.js';

/* A record is an 8-byte length, its checksum, the content, and the content's checksum. All are little-endian. */
const LENGTH_BYTES = 8;
const CHECKSUM_BYTES = 4;
const HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES;
export const FRAME_BYTES = HEADER_BYTES + CHECKSUM_BYTES;

/** The masked CRC-32C of the bytes from `start` to `end`. */
export function maskedChecksum(bytes: Buffer, start: number, end: number): number {
  return scannerOf(bytes.subarray(start, end)).checksum(0, end - start);
}

export function isTfRecord(head: Buffer): boolean {
  return head.length >= HEADER_BYTES && maskedChecksum(head, 0, LENGTH_BYTES) === head.readUInt32LE(LENGTH_BYTES);
}

/** A few records, whose checksums are right. */
export interface Records {
  bytes: Buffer;
  /** Where the content of each lies in `bytes`. */
  spans: { start: number; end: number }[];
  /** The number of the first, from 1. */
  firstPlace: number;
}

export async function* readRecords(file: ByteFile): AsyncIterable<Records> {
  let firstPlace = 1;
  let pieces: Buffer[] = [];
  let heldBytes = 0;
  let neededBytes = HEADER_BYTES;
  for await (const chunk of file.chunks()) {
    pieces.push(chunk);
    if ((heldBytes += chunk.length) < neededBytes) continue;
    const records: Records = { bytes: joinPieces(pieces, heldBytes), spans: [], firstPlace };
    const rest = findSpans(file, records);
    pieces = [records.bytes.subarray(rest.start)];
    [heldBytes, neededBytes] = [pieces[0].length, rest.neededBytes];
    firstPlace += records.spans.length;
    yield records;
  }
  if (heldBytes > 0) throw damaged(file, firstPlace, 'the file ends in the middle of it. Copy the file again.');
}

/** The chunks of a file that is held in memory lie end to end already. */
function joinPieces(pieces: Buffer[], length: number): Buffer {
  const [{ buffer, byteOffset }] = pieces;
  let end = byteOffset;
  const areAdjacent = pieces.every(
    (piece) => piece.buffer === buffer && piece.byteOffset === (end += piece.length) - piece.length,
  );
  return areAdjacent ? Buffer.from(buffer, byteOffset, length) : Buffer.concat(pieces);
}

/** Adds the spans of the whole records. Returns where the next record starts, and how much of it is needed to go on. */
function findSpans(file: ByteFile, { bytes, spans, firstPlace }: Records): { start: number; neededBytes: number } {
  const scanner = scannerOf(bytes);
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const refuse = (fault: string): Error => damaged(file, firstPlace + spans.length, fault);
  let at = 0;
  while (at + HEADER_BYTES <= bytes.length) {
    if (scanner.checksum(at, at + LENGTH_BYTES) !== view.getUint32(at + LENGTH_BYTES, true)) {
      throw refuse('the checksum of its length is wrong. Copy the file again.');
    }
    const length = view.getUint32(at, true);
    if (length > MAX_RECORD_BYTES || view.getUint32(at + 4, true) > 0) {
      throw refuse(`it is larger than the limit of ${formatBytes(MAX_RECORD_BYTES)}. Write one row to a record.`);
    }
    const start = at + HEADER_BYTES;
    const end = start + length;
    if (end + CHECKSUM_BYTES > bytes.length) return { start: at, neededBytes: length + FRAME_BYTES };
    if (scanner.checksum(start, end) !== view.getUint32(end, true)) {
      throw refuse('its checksum is wrong. Copy the file again.');
    }
    spans.push({ start, end });
    at = end + CHECKSUM_BYTES;
  }
  return { start: at, neededBytes: HEADER_BYTES };
}

function damaged({ path }: ByteFile, place: number, fault: string): Error {
  return dataError(`${path}, record ${place}: ${fault}`);
}
