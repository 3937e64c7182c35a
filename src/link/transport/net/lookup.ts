import dns from 'node:dns';
import type { LookupAddress } from 'node:dns';
import type { LookupFunction } from 'node:net';

const underWay = new Map<string, Promise<LookupAddress[]>>();

/**
 * Attempts to dial one host share one lookup. A lookup cannot be cancelled, so behind a slow name server five attempts
 * a second would pile up in the thread pool and keep the process alive.
 */
export const sharedLookup: LookupFunction = (host, { all, hints }, callback) => {
  const found =
    underWay.get(host) ?? dns.promises.lookup(host, { all: true, hints }).finally(() => underWay.delete(host));
  underWay.set(host, found);
  found.then(
    (addresses) => (all ? callback(null, addresses) : callback(null, addresses[0].address, addresses[0].family)),
    (error: Error) => callback(error, []),
  );
};
