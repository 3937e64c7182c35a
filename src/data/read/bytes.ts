import { createReadStream } from 'node:fs';
import { open, stat } from 'node:fs/promises';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { dataError } from './faults.js';

/** Small enough that a chunk's cells die young, and that parsing it holds up the event loop for a few ms only. */
const CHUNK_BYTES = 64 * 1024;
const USUAL_GZIP_RATIO = 4;

/** A file's content, with any gzip undone. */
export interface ByteFile {
  readonly path: string;
  readonly isGzip: boolean;
  readonly byteEstimate: number;
  /** The first bytes, enough to tell the format. */
  readonly head: Buffer;
  chunks(): AsyncIterable<Buffer>;
}

/** `isPlain` recognises content that merely happens to start as gzip does. */
export async function openBytes(path: string, isPlain: (head: Buffer) => boolean): Promise<ByteFile> {
  const { size, start } = await readStart(path);
  const isGzip = start[0] === 0x1f && start[1] === 0x8b && !isPlain(start);
  const chunks = (): AsyncIterable<Buffer> => {
    const file = createReadStream(path, { highWaterMark: CHUNK_BYTES });
    // A failure reaches the reader through the last stream.
    return isGzip ? pipeline(file, createGunzip({ chunkSize: CHUNK_BYTES }), () => {}) : file;
  };
  const head = isGzip ? await firstBytes(chunks()) : start;
  return { path, isGzip, byteEstimate: isGzip ? size * USUAL_GZIP_RATIO : size, head, chunks };
}

async function readStart(path: string): Promise<{ size: number; start: Buffer }> {
  const stats = await stat(path);
  if (stats.isDirectory()) throw dataError(`${path} is a directory. Name one file in it.`);
  if (!stats.isFile()) throw dataError(`${path} is a pipe or a device, which cannot be read twice. Save it to a file.`);
  const file = await open(path);
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(CHUNK_BYTES), 0, CHUNK_BYTES, 0);
    return { size: stats.size, start: buffer.subarray(0, bytesRead) };
  } finally {
    await file.close();
  }
}

async function firstBytes(chunks: AsyncIterable<Buffer>): Promise<Buffer> {
  let head = Buffer.alloc(0);
  for await (const chunk of chunks) {
    head = Buffer.concat([head, chunk]);
    if (head.length >= CHUNK_BYTES) break;
  }
  return head;
}
