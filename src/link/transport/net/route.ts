import { isIP } from 'node:net';
import { formatAddress, parseAddress } from '../../../core/net/address.js';
import type { Address } from '../../../core/net/address.js';
import { flagOf } from '../../../core/text.js';

/** Fedlearner's egress gateway: `EGRESS_URL`, `EGRESS_HOST` and `EGRESS_DOMAIN`. */
export interface Gateway {
  url: string;
  host?: string;
  domain?: string;
}

/** How calls reach the peer. */
export interface Route {
  /** Where the connection goes. */
  address: Address;
  authority: string;
  headers: Record<string, string>;
  /** The job to ask for, where the address is a job server's. */
  jobId?: string;
}

export function routeTo(peer: string, gateway?: Gateway): Route {
  const host = peer.replace(/:\d+$/, '');
  const isDirect = host === 'localhost' || isIP(host.replace(/^\[|\]$/g, '')) !== 0;
  if (!gateway || isDirect) {
    const address = parseAddress(peer, flagOf('peer'));
    return { address, authority: formatAddress(address), headers: {} };
  }
  const address = parseAddress(gateway.url, 'EGRESS_URL');
  if (!gateway.host) return { address, authority: peer, headers: {} };
  return {
    address,
    authority: gateway.host,
    headers: { 'x-host': gateway.domain ? `${peer}.${gateway.domain}` : peer },
  };
}
