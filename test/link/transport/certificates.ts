import { KeyObject, subtle } from 'node:crypto';
import { selfSignedCertificate } from '../../../src/crypto/certificate.js';
// This comes second, since the line above loads the polyfill that it needs.
import * as x509 from '@peculiar/x509';

const DAY_MS = 86_400_000;

export const newKeys = () => subtle.generateKey({ name: 'ECDSA', namedCurve: 'P-256' }, true, ['sign']);
export const pemOf = (privateKey) => KeyObject.from(privateKey).export({ type: 'pkcs8', format: 'pem' });

/** A certificate as keygen makes it, unless it `isAuthority`, has an `issuer` or has `expired`. */
export async function identity(name, { issuer, isAuthority = false, expired = false } = {}) {
  const keys = await newKeys();
  const validity = {
    notBefore: new Date(Date.now() - 2 * DAY_MS),
    notAfter: new Date(Date.now() + (expired ? -DAY_MS : DAY_MS)),
  };
  const { subjectName, extensions } = new x509.X509Certificate((await selfSignedCertificate(name, keys, validity)).raw);
  const certificate = await x509.X509CertificateGenerator.create({
    ...validity,
    subject: subjectName,
    issuer: issuer?.subjectName ?? subjectName,
    publicKey: keys.publicKey,
    signingKey: issuer?.signingKey ?? keys.privateKey,
    extensions: isAuthority ? [new x509.BasicConstraintsExtension(true, undefined, true)] : extensions,
  });
  return { cert: certificate.toString('pem'), key: pemOf(keys.privateKey), subjectName, signingKey: keys.privateKey };
}

/** The `tls` option of a party that trusts the given certificate. */
export const trusting = ({ cert, key }, trusted, serverName) => ({ cert, key, ca: trusted.cert, serverName });
