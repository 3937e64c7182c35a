import { createPrivateKey, subtle, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import tls from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { selfSignedCertificate } from '../../src/crypto/certificate.js';
import { generateKeyPair } from '../../src/jobs/keygen.js';
import { newKeys, pemOf } from '../link/transport/certificates.js';
import { scratch } from '../support/scratch.js';

async function identity(name) {
  const { keyPath, certPath } = await generateKeyPair(name, scratch());
  return { key: fs.readFileSync(keyPath), cert: fs.readFileSync(certPath) };
}

/** Whether the server accepts the client, and the client the server. */
async function handshake(server, client) {
  const listener = tls.createServer({ ...server, requestCert: true, rejectUnauthorized: false });
  onTestFinished(() => void listener.close());
  await once(listener.listen(0, '127.0.0.1'), 'listening');
  const near = tls.connect({ ...client, host: '127.0.0.1', port: listener.address().port, rejectUnauthorized: false });
  const [[far]] = await Promise.all([once(listener, 'secureConnection'), once(near, 'secureConnect')]);
  for (const socket of [far, near]) socket.on('error', () => {}).destroy();
  return [far.authorized, near.authorized];
}

test('writes a private key and its certificate', async () => {
  const dir = path.join(scratch(), 'tls');
  const { keyPath, certPath, fingerprint, expires } = await generateKeyPair('leader.test', dir);
  expect([keyPath, certPath]).toEqual([path.join(dir, 'leader.test.key'), path.join(dir, 'leader.test.crt')]);
  expect(fs.statSync(keyPath).mode & 0o777).toBe(0o600);
  const certificate = new X509Certificate(fs.readFileSync(certPath));
  expect(certificate).toMatchObject({ ca: false, fingerprint256: fingerprint, subjectAltName: 'DNS:leader.test' });
  expect(certificate.verify(certificate.publicKey)).toBe(true);
  expect(new Date(certificate.validTo)).toEqual(expires);
});

test.each(['10.1.2.3', '::1', '2001:db8::ff00:42', '::ffff:10.1.2.3'])(
  'is valid for the address %s',
  async (address) => {
    expect(new X509Certificate((await identity(address)).cert).checkIP(address)).toBe(address);
  },
);

test('two parties that pin each other connect, whichever dials', async () => {
  const longName = `${'a'.repeat(60)}.${'b'.repeat(60)}.test`;
  const [named, numbered] = [await identity(longName), await identity('127.0.0.1')];
  const [a, b] = [
    { ...named, ca: numbered.cert },
    { ...numbered, ca: named.cert },
  ];
  expect(await handshake(a, { ...b, servername: longName })).toEqual([true, true]);
  expect(await handshake(b, a)).toEqual([true, true]);
  expect(await handshake(a, { ...b, servername: 'other.test' })).toEqual([true, false]);
});

test('a pinned certificate vouches for no other key, even one that it signed', async () => {
  const [server, pinned] = [await identity('127.0.0.1'), await identity('peer.test')];
  const { publicKey, privateKey } = await newKeys();
  const pinnedDer = createPrivateKey(pinned.key).export({ type: 'pkcs8', format: 'der' });
  const pinnedKey = await subtle.importKey('pkcs8', pinnedDer, privateKey.algorithm, false, ['sign']);
  const validity = { notBefore: new Date(2020, 0), notAfter: new Date(2099, 0) };
  const signed = await selfSignedCertificate('peer.test', { publicKey, privateKey: pinnedKey }, validity);
  expect(signed.checkIssued(new X509Certificate(pinned.cert))).toBe(false);
  const delegate = { key: pemOf(privateKey), cert: signed.toString() };
  for (const client of [delegate, await identity('peer.test')]) {
    expect(await handshake({ ...server, ca: pinned.cert }, { ...client, ca: server.cert })).toEqual([false, true]);
  }
});

test.each(['a.key', 'a.crt'])('leaves everything as it was if %s exists', async (file) => {
  const dir = scratch();
  fs.writeFileSync(path.join(dir, file), 'mine');
  const refusal = { code: 'INVALID_ARGUMENT', message: expect.stringContaining(`${file} already exists`) };
  await expect(generateKeyPair('a', dir)).rejects.toMatchObject(refusal);
  expect(fs.readdirSync(dir)).toEqual([file]);
  expect(fs.readFileSync(path.join(dir, file), 'utf8')).toBe('mine');
});

test.each(['', '../a', 'a b', 'a:50051', '*.test', 'a..b', '-a', '10.1.2.300', 'fe80::1%lo'])(
  'refuses %j',
  async (name) => {
    const refusal = { code: 'INVALID_ARGUMENT', message: expect.stringContaining('--name') };
    await expect(generateKeyPair(name, scratch())).rejects.toMatchObject(refusal);
  },
);
