import 'reflect-metadata'; // @peculiar/x509 needs it to be loaded first.
import { X509Certificate, type webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';

const MAX_COMMON_NAME_LENGTH = 64;

/** A certificate for a TLS client and server of that host name or IP address, signed by its own key. */
export async function selfSignedCertificate(
  name: string,
  keys: webcrypto.CryptoKeyPair,
  validity: { notBefore: Date; notAfter: Date },
): Promise<X509Certificate> {
  // The library misreads an IPv6 address with a dotted tail, and a URL rewrites that in hexadecimal.
  const value = isIP(name) === 6 ? new URL(`http://[${name}]`).hostname.slice(1, -1) : name;
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: new x509.Name([{ CN: [{ utf8String: name.slice(0, MAX_COMMON_NAME_LENGTH) }] }]),
    keys,
    ...validity,
    // The peer trusts this certificate as its one authority, so it must be unable to sign others.
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
      new x509.SubjectAlternativeNameExtension([{ type: isIP(name) ? 'ip' : 'dns', value }]),
    ],
  });
  return new X509Certificate(certificate.toString('pem'));
}
