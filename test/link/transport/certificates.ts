import { X509Certificate, generateKeyPairSync, sign } from 'node:crypto';
import { AsnConvert, OctetString } from '@peculiar/asn1-schema';
import * as asn1 from '@peculiar/asn1-x509';
import { selfSignedCertificate } from '../../../src/crypto/certificate.js';

const DAY_MS = 86_400_000;

/** A certificate as keygen makes it, unless it `isAuthority`, has an `issuer` or has `expired`. */
export function identity(name, { issuer, isAuthority = false, expired = false } = {}) {
  const keys = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const notAfter = new Date(Date.now() + (expired ? -DAY_MS : DAY_MS));
  const model = selfSignedCertificate(name, keys, { notBefore: new Date(Date.now() - 2 * DAY_MS), notAfter });
  const certificate = AsnConvert.parse(model.raw, asn1.Certificate);
  const { tbsCertificate: body } = certificate;
  if (issuer) body.issuer = issuer.subject;
  if (isAuthority) {
    const extnValue = new OctetString(AsnConvert.serialize(new asn1.BasicConstraints({ cA: true })));
    body.extensions = new asn1.Extensions([
      new asn1.Extension({ extnID: asn1.id_ce_basicConstraints, critical: true, extnValue }),
    ]);
  }
  const key = keys.privateKey.export({ type: 'pkcs8', format: 'pem' });
  const signature = sign('sha256', Buffer.from(AsnConvert.serialize(body)), issuer?.key ?? key);
  certificate.signatureValue = new Uint8Array(signature).buffer;
  const cert = new X509Certificate(Buffer.from(AsnConvert.serialize(certificate))).toString();
  return { cert, key, subject: body.subject };
}

/** The `tls` option of a party that trusts the given certificate. */
export const trusting = ({ cert, key }, trusted, serverName) => ({ cert, key, ca: trusted.cert, serverName });
