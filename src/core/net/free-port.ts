import { once } from 'node:events';
import { createServer } from 'node:net';
import type { AddressInfo } from 'node:net';
import { randomInt } from 'node:crypto';

/** Below the range from which systems pick the ports of outgoing connections, so that none of those takes it first. */
const PORT_RANGE = [10_000, 20_000] as const;
const ATTEMPTS = 50;

/** A port on which nothing listens at this moment. */
export async function freePort(host: string | undefined): Promise<number> {
  for (let attempt = 1; ; attempt++) {
    const server = createServer().listen(randomInt(...PORT_RANGE), host);
    try {
      await once(server, 'listening');
    } catch (caught) {
      if (attempt < ATTEMPTS) continue;
      throw caught;
    }
    const { port } = server.address() as AddressInfo;
    await once(server.close(), 'close');
    return port;
  }
}
