// A table is read more than once, and a pipe cannot be. So a pipe's content is held in memory, and never on disk.
import { constants, fstatSync, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { addAbortSignal, type Readable } from 'node:stream';
import { formatBytes } from '../../core/text.js';
import { dataError } from './faults.js';
import { MAX_PIPE_BYTES } from './limits.js';

export function isStandardInput(path: string): boolean {
  return path === '-' || (['/dev/stdin', '/dev/fd/0'].includes(path) && !fstatSync(0).isFile());
}

/** All that comes through the pipe, in pieces of one size, so that it is split just as a file would be. */
export async function readPipe(path: string, pieceBytes: number, signal?: AbortSignal): Promise<Buffer[]> {
  const stream = openPipe(path);
  if (signal) addAbortSignal(signal, stream);
  const pieces: Buffer[] = [];
  let piece = Buffer.allocUnsafe(pieceBytes);
  let filled = 0;
  for await (const chunk of stream as AsyncIterable<Buffer>) {
    for (let at = 0; at < chunk.length;) {
      const count = chunk.copy(piece, filled, at);
      at += count;
      if ((filled += count) < pieceBytes) break;
      if (pieces.push(piece) * pieceBytes > MAX_PIPE_BYTES) {
        throw dataError(
          `The pipe brings more than the limit of ${formatBytes(MAX_PIPE_BYTES)}. Send it through gzip, or save it to a file.`,
        );
      }
      [piece, filled] = [Buffer.allocUnsafe(pieceBytes), 0];
    }
  }
  return [...pieces, piece.subarray(0, filled)];
}

function openPipe(path: string): Readable {
  // A blocking read would wait in a thread that nothing can interrupt, not even the end of the process.
  if (!isStandardInput(path)) {
    return new Socket({ fd: openSync(path, constants.O_RDONLY | constants.O_NONBLOCK), writable: false });
  }
  if (process.stdin.isTTY) throw dataError('Standard input is a terminal. Pipe the data in, or name a file.');
  if (process.stdin.destroyed) throw dataError('Standard input has been read already. Name a file.');
  return process.stdin;
}
