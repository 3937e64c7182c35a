import { createReadStream, readFileSync, type Stats, statSync } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { pipeline, type Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { inputName } from '../../core/text.js';
import { dataError } from './faults.js';
import { isStandardInput, readPipe } from './pipe.js';

/** Small enough that a chunk's cells die young, and that parsing it holds up the event loop for a few ms only. */
const CHUNK_BYTES = 64 * 1024;
/** A file up to this size is held in memory, since a stream for each pass costs more than a small block's rows. */
const SMALL_FILE_BYTES = 2 ** 20;
const USUAL_GZIP_RATIO = 4;

/** The content of a file or a pipe, with any gzip undone. */
export interface ByteFile {
  /** As messages name it. */
  readonly path: string;
  readonly isGzip: boolean;
  readonly byteEstimate: number;
  /** The first bytes, enough to tell the format. */
  readonly head: Buffer;
  /** The bytes as they are stored, if they are in memory. A pipe's always are. */
  readonly held?: Buffer[];
  chunks(): AsyncIterable<Buffer> | Iterable<Buffer>;
  /** Throws if the file is not as it was when it was opened, unless all of it was read then. */
  checkUnchanged(): Promise<void>;
}

/** Whether the path can be read only once. */
export async function isPipe(path: string): Promise<boolean> {
  return isStandardInput(path) || ((await stat(path).catch(() => undefined))?.isFIFO() ?? false);
}

/** `isPlain` recognises content that merely happens to start as gzip does. */
export async function openBytes(
  path: string,
  isPlain: (head: Buffer) => boolean,
  signal?: AbortSignal,
): Promise<ByteFile> {
  const stats = isStandardInput(path) ? undefined : await stat(path);
  if (stats?.isDirectory()) throw dataError(`${path} is a directory. Name one file in it.`);
  if (stats && !stats.isFile() && !stats.isFIFO()) throw dataError(`${path} is a device. Name a file or a pipe.`);
  const onDisk = stats?.isFile() ? stats : undefined;
  const held = onDisk ? await readIfSmall(path, onDisk) : await readPipe(path, CHUNK_BYTES, signal);

  const stored = (): Buffer[] | Readable => held ?? createReadStream(path, { highWaterMark: CHUNK_BYTES });
  const start = await firstBytes(stored());
  const isGzip = start[0] === 0x1f && start[1] === 0x8b && !isPlain(start);
  // A failure reaches the reader through the last stream.
  const unzipped = (): Readable => pipeline(stored(), createGunzip({ chunkSize: CHUNK_BYTES }), () => {});
  const size = onDisk?.size ?? (held ?? []).reduce((sum, { length }) => sum + length, 0);
  return {
    path: inputName(path),
    isGzip,
    byteEstimate: isGzip ? size * USUAL_GZIP_RATIO : size,
    head: isGzip ? await firstBytes(unzipped()) : start,
    held,
    chunks: isGzip ? unzipped : stored,
    async checkUnchanged() {
      if (onDisk && !held) checkSame(path, onDisk, await stat(path).catch(() => undefined));
    },
  };
}

async function readIfSmall(path: string, stats: Stats): Promise<Buffer[] | undefined> {
  if (stats.size > SMALL_FILE_BYTES) return undefined;
  // For one chunk, the round trips to the thread pool would cost more than all the rest of the reading.
  const content = stats.size <= CHUNK_BYTES ? readFileSync(path) : await readFile(path);
  checkSame(path, stats, statSync(path, { throwIfNoEntry: false }));
  const length = Math.ceil(content.length / CHUNK_BYTES);
  return Array.from({ length }, (_, i) => content.subarray(i * CHUNK_BYTES, (i + 1) * CHUNK_BYTES));
}

function checkSame(path: string, before: Stats, after: Stats | undefined): void {
  if (after?.size === before.size && after.mtimeMs === before.mtimeMs && after.ino === before.ino) return;
  throw dataError(`${path} changed while it was being read. Wait until it is completely written, then try again.`);
}

async function firstBytes(chunks: AsyncIterable<Buffer> | Iterable<Buffer>): Promise<Buffer> {
  let head: Buffer = Buffer.alloc(0);
  for await (const chunk of chunks) {
    head = head.length === 0 ? chunk : Buffer.concat([head, chunk]);
    if (head.length >= CHUNK_BYTES) break;
  }
  return head;
}
