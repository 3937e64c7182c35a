import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { createSecureContext } from 'node:tls';
import type { SecureContextOptions, TLSSocket } from 'node:tls';
import { invalidArgument, messageOf } from '../../../core/errors.js';
import { flagOf, quoted } from '../../../core/text.js';

/** Each of the three is the path of a PEM file, or its content. */
export interface TlsOptions {
  cert: string | Buffer;
  key: string | Buffer;
  /** The peer's own certificate, or a CA's. */
  ca: string | Buffer;
  /** The name that the peer's certificate must have. With a CA it defaults to the host that is dialled. */
  serverName?: string;
}

export interface Tls {
  context: SecureContextOptions;
  /** What a dialler asks for by SNI. */
  peerName?: string;
  trustsOnlyItself: boolean;
  /** Why the other end's certificate is refused, completing "its certificate ...". */
  faultOf(socket: TLSSocket): string | undefined;
}

function readPem(source: string | Buffer | undefined, flag: string): string {
  if (!source)
    throw invalidArgument(
      `TLS needs ${flagOf('tlsCert')}, ${flagOf('tlsKey')} and ${flagOf('tlsCa')} together, and ${flag} is missing.`,
    );
  if (typeof source !== 'string' || source.includes('-----BEGIN')) return String(source);
  try {
    return readFileSync(source, 'utf8');
  } catch (cause) {
    throw invalidArgument(`Cannot read the certificate or key in ${flag}: ${messageOf(cause)}`, cause);
  }
}

function certificatesIn(pem: string, flag: string): X509Certificate[] {
  const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
  if (blocks.length === 0) throw invalidArgument(`${flag} holds no certificate in PEM form.`);
  try {
    return blocks.map((block) => new X509Certificate(block));
  } catch (cause) {
    throw invalidArgument(`${flag} holds a damaged certificate: ${messageOf(cause)}`, cause);
  }
}

function dateFault({ validFrom, validTo }: X509Certificate): string | undefined {
  if (Date.now() > Date.parse(validTo)) return `expired on ${validTo}`;
  return Date.now() < Date.parse(validFrom) ? `is not valid before ${validFrom}` : undefined;
}

function nameFault(certificate: X509Certificate, name: string): string | undefined {
  if (isIP(name) ? certificate.checkIP(name) : certificate.checkHost(name)) return undefined;
  return `names ${quoted(certificate.subjectAltName ?? certificate.subject)}, not ${quoted(name)} (${flagOf('tlsServerName')})`;
}

/** Reads and checks this party's files, so that a fault in them shows before any wait. */
export function loadTls(options: TlsOptions, dialledHost: string | undefined): Tls {
  const cert = readPem(options.cert, flagOf('tlsCert'));
  const key = readPem(options.key, flagOf('tlsKey'));
  const ca = readPem(options.ca, flagOf('tlsCa'));
  const trusted = certificatesIn(ca, flagOf('tlsCa'));
  const ownFault = dateFault(certificatesIn(cert, flagOf('tlsCert'))[0]);
  if (ownFault)
    throw invalidArgument(`The certificate in ${flagOf('tlsCert')} ${ownFault}. Make a new one with fedbridge keygen.`);
  const context: SecureContextOptions = { cert, key, ca, minVersion: 'TLSv1.2' };
  try {
    createSecureContext(context);
  } catch (cause) {
    throw invalidArgument(
      `${flagOf('tlsKey')} is not the unencrypted key of the certificate in ${flagOf('tlsCert')}: ${messageOf(cause)}`,
      cause,
    );
  }
  const peerName = options.serverName ?? dialledHost;
  if (!peerName && trusted.every((certificate) => certificate.ca && !certificate.subjectAltName)) {
    throw invalidArgument(
      `${flagOf('tlsCa')} holds a CA's certificate, so give the peer's name with ${flagOf('tlsServerName')}.`,
    );
  }

  function faultOf(socket: TLSSocket): string | undefined {
    const shown = socket.getPeerX509Certificate();
    if (!shown) return 'is missing';
    const outOfDate = dateFault(shown);
    if (outOfDate) return outOfDate;
    const isPinned = trusted.some(({ raw }) => raw.equals(shown.raw));
    if (isPinned) return options.serverName ? nameFault(shown, options.serverName) : undefined;
    if (!socket.authorized) return `is not trusted by ${flagOf('tlsCa')} (${String(socket.authorizationError)})`;
    return peerName ? nameFault(shown, peerName) : `comes from a CA, and ${flagOf('tlsServerName')} is not set`;
  }
  const trustsOnlyItself = trusted.every(({ raw }) => raw.equals(new X509Certificate(cert).raw));
  return { context, peerName, trustsOnlyItself, faultOf };
}
