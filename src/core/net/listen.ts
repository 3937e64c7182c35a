import { once } from 'node:events';
import type { Server } from 'node:net';
import { formatAddress } from './address.js';
import type { Address } from './address.js';
import { FedbridgeError, messageOf, systemCodeOf } from '../errors.js';

/** Stands for every interface, in IPv6 too where the machine has it. */
export const ANY_HOST = '*';

export async function listenOn(server: Server, address: Address, flag: string): Promise<void> {
  try {
    await once(server.listen(address.port, address.host === ANY_HOST ? undefined : address.host), 'listening');
  } catch (cause) {
    if (systemCodeOf(cause) === 'EADDRINUSE') {
      const message = `Port ${address.port} is in use. Stop what holds it, or choose another with ${flag}.`;
      throw new FedbridgeError('IN_USE', message, { cause });
    }
    const message = `Cannot listen on ${formatAddress(address)}: ${messageOf(cause)}. Check ${flag}.`;
    throw new FedbridgeError('INVALID_ARGUMENT', message, { cause });
  }
}
