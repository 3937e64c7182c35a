import { isIP } from 'node:net';
import { FedbridgeError } from '../errors.js';
import { quoted } from '../text.js';

export interface Address {
  host: string;
  port: number;
}

/** Reads `HOST:PORT` or `[IPv6]:PORT`, and a bare port if there is a default host. */
export function parseAddress(text: string, flag: string, defaultHost?: string): Address {
  const match = /^(?:(?:\[(?<v6>[^\]]+)\]|(?<name>[\w.-]*)):)?(?<port>\d{1,5})$/.exec(text);
  const { v6, name, port } = match?.groups ?? {};
  const host = v6 ?? (name || defaultHost);
  if (match && host && Number(port) >= 1 && Number(port) <= 65535 && (!v6 || isIP(v6) === 6)) {
    return { host, port: Number(port) };
  }
  const form = defaultHost ? '[HOST:]PORT' : 'HOST:PORT';
  throw new FedbridgeError(
    'INVALID_ARGUMENT',
    `${flag} takes ${form}, such as localhost:50051 or [::1]:50051, not ${quoted(text)}.`,
  );
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

export function isLoopback(host: string): boolean {
  return host.toLowerCase() === 'localhost' || host === '::1' || (isIP(host) === 4 && host.startsWith('127.'));
}
