import { randomInt } from 'node:crypto';
import net from 'node:net';

// Below the ports that Linux, macOS and Windows give to outgoing connections.
const FIRST_PORT = 10_240;
const BLOCK_PORTS = 32;
const BLOCKS = 680;

function bind(port) {
  return new Promise((resolve) => {
    const server = net.createServer((socket) => socket.destroy()).unref();
    server.once('error', () => resolve(undefined)).listen(port, '127.0.0.1', () => resolve(server));
  });
}

async function isFree(port) {
  const server = await bind(port);
  if (server) await new Promise((resolve) => server.close(resolve));
  return server !== undefined;
}

let nextPort = 0;
let blockEnd = 0;

/** A block belongs to the process that listens on its first port, so test files that run side by side never share one. */
async function claimBlock() {
  for (let attempt = 0; attempt < BLOCKS; attempt++) {
    const first = FIRST_PORT + randomInt(BLOCKS) * BLOCK_PORTS;
    if (await bind(first)) return first;
  }
  throw new Error('No block of ports is free.');
}

/** The first of `count` free loopback ports in a row. */
export async function freePorts(count = 1) {
  if (count >= BLOCK_PORTS) throw new Error(`Ask for fewer than ${BLOCK_PORTS} ports at once.`);
  for (;;) {
    if (nextPort + count > blockEnd) {
      const claimed = await claimBlock();
      [nextPort, blockEnd] = [claimed + 1, claimed + BLOCK_PORTS];
    }
    const first = nextPort;
    nextPort += count;
    const free = await Promise.all(Array.from({ length: count }, (_, index) => isFree(first + index)));
    if (free.every(Boolean)) return first;
  }
}
