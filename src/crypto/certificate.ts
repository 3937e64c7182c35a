import { type KeyObject, randomBytes, sign, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { AsnConvert, OctetString } from '@peculiar/asn1-schema';
import * as asn1 from '@peculiar/asn1-x509';

const COMMON_NAME_OID = '2.5.4.3';
const ECDSA_WITH_SHA256_OID = '1.2.840.10045.4.3.2';
const MAX_COMMON_NAME_LENGTH = 64;

const toArrayBuffer = (bytes: Uint8Array): ArrayBuffer => new Uint8Array(bytes).buffer;

function extension(extnID: string, critical: boolean, value: unknown): asn1.Extension {
  return new asn1.Extension({ extnID, critical, extnValue: new OctetString(AsnConvert.serialize(value)) });
}

/** The peer pins the certificate as its one authority, so it must vouch for its own key and be unable to sign others. */
function extensionsFor(name: string): asn1.Extensions {
  // The library misreads an IPv6 address with a dotted tail, and a URL rewrites that in hexadecimal.
  const iPAddress = isIP(name) === 6 ? new URL(`http://[${name}]`).hostname.slice(1, -1) : name;
  const altName = new asn1.GeneralName(isIP(name) ? { iPAddress } : { dNSName: name });
  return new asn1.Extensions([
    extension(asn1.id_ce_basicConstraints, true, new asn1.BasicConstraints({ cA: false })),
    extension(asn1.id_ce_keyUsage, true, new asn1.KeyUsage(asn1.KeyUsageFlags.digitalSignature)),
    extension(asn1.id_ce_extKeyUsage, false, new asn1.ExtendedKeyUsage([asn1.id_kp_serverAuth, asn1.id_kp_clientAuth])),
    extension(asn1.id_ce_subjectAltName, false, new asn1.SubjectAlternativeName([altName])),
  ]);
}

/** A certificate for a TLS client and server of that host name or IP address, signed by its own elliptic-curve key. */
export function selfSignedCertificate(
  name: string,
  keys: { publicKey: KeyObject; privateKey: KeyObject },
  validity: { notBefore: Date; notAfter: Date },
): X509Certificate {
  const value = new asn1.AttributeValue({ utf8String: name.slice(0, MAX_COMMON_NAME_LENGTH) });
  const commonName = new asn1.AttributeTypeAndValue({ type: COMMON_NAME_OID, value });
  const subject = new asn1.Name([new asn1.RelativeDistinguishedName([commonName])]);
  const algorithm = new asn1.AlgorithmIdentifier({ algorithm: ECDSA_WITH_SHA256_OID });
  const publicKey = keys.publicKey.export({ type: 'spki', format: 'der' });
  const tbsCertificate = new asn1.TBSCertificate({
    version: asn1.Version.v3,
    // The first byte keeps the number positive and free of leading zeros.
    serialNumber: toArrayBuffer(Uint8Array.of(1, ...randomBytes(16))),
    signature: algorithm,
    issuer: subject,
    subject,
    validity: new asn1.Validity(validity),
    subjectPublicKeyInfo: AsnConvert.parse(publicKey, asn1.SubjectPublicKeyInfo),
    extensions: extensionsFor(name),
  });
  const signature = sign('sha256', Buffer.from(AsnConvert.serialize(tbsCertificate)), keys.privateKey);
  const signed = { tbsCertificate, signatureAlgorithm: algorithm, signatureValue: toArrayBuffer(signature) };
  return new X509Certificate(Buffer.from(AsnConvert.serialize(new asn1.Certificate(signed))));
}
