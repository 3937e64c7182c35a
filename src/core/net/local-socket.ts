// Sockets that live in a run directory. The system closes one when its process dies, however that happens, so a socket
// that takes a connection proves that its job is alive, where a pid could have passed to another process.
import { once } from 'node:events';
import { mkdtemp, rm, symlink } from 'node:fs/promises';
import { connect, createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { FedbridgeError, messageOf, systemCodeOf } from '../errors.js';
import { flagOf } from '../text.js';

/** The shortest limit that any system sets on a socket's path. Node silently truncates a longer one. */
const MAX_ADDRESS_BYTES = 103;
/** So that a link in the temporary directory leaves room for a socket's name. */
const MAX_TEMPORARY_DIR_BYTES = 50;

export interface LocalListener {
  /** Stops listening, drops the open connections and removes the socket. */
  close(): Promise<void>;
}

/** Where a run directory keeps what matters only while a job runs. Only the owner can enter it. */
export function liveDirectoryOf(runDir: string): string {
  return resolve(runDir, '.live');
}

/** Gives `use` an address that is short enough, going through a temporary link if the path is not. */
async function withAddress<Result>(path: string, use: (address: string) => Promise<Result>): Promise<Result> {
  if (Buffer.byteLength(path) <= MAX_ADDRESS_BYTES) return use(path);
  const parent = Buffer.byteLength(tmpdir()) <= MAX_TEMPORARY_DIR_BYTES ? tmpdir() : '/tmp';
  const linkDir = await mkdtemp(join(parent, 'fedbridge-'));
  try {
    await symlink(dirname(path), join(linkDir, 'd'));
    return await use(join(linkDir, 'd', basename(path)));
  } finally {
    await rm(linkDir, { recursive: true, force: true });
  }
}

/** Listens at an absolute path, without keeping the process alive. */
export async function listenLocally(path: string, onConnection: (socket: Socket) => void): Promise<LocalListener> {
  const sockets = new Set<Socket>();
  const server = createServer((socket) => {
    sockets.add(socket);
    socket.on('close', () => sockets.delete(socket)).on('error', () => {}); // A caller may hang up at any time.
    onConnection(socket.unref());
  });
  server.maxConnections = 256;
  try {
    await withAddress(path, (address) => once(server.listen(address).unref(), 'listening'));
  } catch (cause) {
    const advice = `Give ${flagOf('out')} a writable directory, on a file system that can hold Unix sockets.`;
    throw new FedbridgeError('STORAGE_FAILED', `Cannot listen at ${path}: ${messageOf(cause)}. ${advice}`, { cause });
  }
  server.on('error', () => {}); // Failing to accept one caller must not end the job.
  return {
    async close() {
      await rm(path, { force: true }).finally(() => {
        server.close();
        for (const socket of sockets) socket.destroy();
      });
    },
  };
}

/** Connects, or says that nobody listens, or that the listener is too far behind to take another caller. */
export function connectLocally(path: string): Promise<Socket | 'absent' | 'busy'> {
  return withAddress(path, async (address) => {
    const socket = connect(address).on('error', () => {}); // Callers watch for `close`, which follows any error.
    try {
      await once(socket, 'connect');
      return socket;
    } catch (cause) {
      const code = systemCodeOf(cause) ?? '';
      if (code === 'EAGAIN') return 'busy';
      if (['ENOENT', 'ENOTDIR', 'ENOTSOCK', 'ECONNREFUSED', 'ECONNRESET'].includes(code)) return 'absent';
      const reason = code === 'EACCES' ? "only the job's owner can. Run this as that user." : messageOf(cause);
      throw new FedbridgeError('INVALID_ARGUMENT', `Cannot reach ${path}: ${reason}`, { cause });
    }
  });
}
