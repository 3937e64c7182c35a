import { closeSync, createReadStream, openSync, read, readSync, type Stats, statSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { pipeline, type Readable } from 'node:stream';
import { promisify } from 'node:util';
import { createGunzip } from 'node:zlib';
import { inputName } from '../../core/text.js';
import { dataError } from './faults.js';
import { MAX_BUSY_MS } from './limits.js';
import { isStandardInput, readPipe } from './pipe.js';

/** Small enough that a chunk's cells die young, and that parsing it holds up the event loop for a few ms only. */
const CHUNK_BYTES = 64 * 1024;
/** A file up to this size is held in memory, since a stream for each pass costs more than a small block's rows. */
const SMALL_FILE_BYTES = 2 ** 20;
const USUAL_GZIP_RATIO = 4;

const readAt = promisify(read);
let turnAtMs = -Infinity;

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
  const stats = isStandardInput(path) ? undefined : await statsOf(path);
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

/**
 * A round trip to the thread pool costs more than reading a small block. A run of such blocks makes one only now and
 * then, which lets heartbeats through.
 */
async function statsOf(path: string): Promise<Stats> {
  if (performance.now() - turnAtMs < MAX_BUSY_MS) return statSync(path);
  const stats = await stat(path);
  turnAtMs = performance.now();
  return stats;
}

/** Undefined if the file is large, or did not come in one read. */
async function readIfSmall(path: string, stats: Stats): Promise<Buffer[] | undefined> {
  if (stats.size > SMALL_FILE_BYTES) return undefined;
  // The spare byte shows a file that is longer than its size says, as those of some virtual file systems are.
  const room = Buffer.allocUnsafeSlow(stats.size + 1);
  const descriptor = openSync(path, 'r');
  let filled: number;
  try {
    filled =
      stats.size <= CHUNK_BYTES
        ? readSync(descriptor, room, 0, room.length, 0)
        : (await readAt(descriptor, room, 0, room.length, 0)).bytesRead;
  } finally {
    closeSync(descriptor);
  }
  checkSame(path, stats, statSync(path, { throwIfNoEntry: false }));
  if (filled !== stats.size) return undefined;
  const content = room.subarray(0, filled);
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
