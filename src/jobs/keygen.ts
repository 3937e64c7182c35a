import { KeyObject, subtle } from 'node:crypto';
import { mkdir, open, rm } from 'node:fs/promises';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { FedbridgeError, messageOf, systemCodeOf } from '../core/errors.js';
import { writeFailure } from '../core/files.js';
import { quoted } from '../core/text.js';

const DAY_MS = 86_400_000;
const VALID_DAYS = 730;
const MAX_HOST_NAME_LENGTH = 253;
const HOST_LABEL = /^(?!-)[\w-]{1,63}(?<!-)$/;

export interface GeneratedKeyPair {
  keyPath: string;
  certPath: string;
  /** The certificate's SHA-256, as OpenSSL prints it, for the two operators to compare. */
  fingerprint: string;
  expires: Date;
}

/** Writes `NAME.key` and a self-signed `NAME.crt`, or neither. */
export async function generateKeyPair(name: string, outDir: string): Promise<GeneratedKeyPair> {
  checkName(name);
  // Loaded here so that importing fedbridge neither pays for the X.509 library nor installs its polyfill.
  const { selfSignedCertificate } = await import('../crypto/certificate.js');
  const keys = await subtle.generateKey({ name: 'ECDSA', namedCurve: 'P-256' }, true, ['sign']);
  const nowMs = Math.floor(Date.now() / 1000) * 1000; // Certificates count whole seconds.
  const expires = new Date(nowMs + VALID_DAYS * DAY_MS);
  // Valid from yesterday, in case the peer's clock is behind.
  const certificate = await selfSignedCertificate(name, keys, {
    notBefore: new Date(nowMs - DAY_MS),
    notAfter: expires,
  });

  await mkdir(outDir, { recursive: true, mode: 0o700 }).catch((cause: unknown) => {
    const message = `Cannot create ${outDir}: ${messageOf(cause)}. Give another --out.`;
    throw new FedbridgeError('INVALID_ARGUMENT', message, { cause });
  });
  const keyPath = join(outDir, `${name}.key`);
  const certPath = join(outDir, `${name}.crt`);
  await writeNew(keyPath, KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }), 0o600);
  await writeNew(certPath, certificate.toString(), 0o644).catch(async (error: unknown) => {
    await rm(keyPath);
    throw error;
  });
  return { keyPath, certPath, fingerprint: certificate.fingerprint256, expires };
}

function checkName(name: string): void {
  const isAddress = isIP(name) !== 0 && !name.includes('%');
  const isMistypedAddress = /^[\d.]+$/.test(name);
  const isHostName = name.length <= MAX_HOST_NAME_LENGTH && name.split('.').every((label) => HOST_LABEL.test(label));
  if (isAddress || (isHostName && !isMistypedAddress)) return;
  throw new FedbridgeError(
    'INVALID_ARGUMENT',
    `--name ${quoted(name)} is not a host name or an IP address. Give one such as leader.example.com, with no port.`,
  );
}

async function writeNew(path: string, content: string | Buffer, mode: number): Promise<void> {
  const file = await open(path, 'wx', mode).catch((cause: unknown) => {
    if (systemCodeOf(cause) !== 'EEXIST') throw writeFailure(path, cause);
    const message = `${path} already exists, and keygen never overwrites. Move it away, or give another --out.`;
    throw new FedbridgeError('INVALID_ARGUMENT', message, { cause });
  });
  try {
    await file.writeFile(content);
    await file.sync();
  } catch (cause) {
    await rm(path, { force: true });
    throw writeFailure(path, cause);
  } finally {
    await file.close();
  }
}
