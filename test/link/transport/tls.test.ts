import { describe, expect, test, vi } from 'vitest';
import { generateKeyPair } from '../../../src/jobs/keygen.js';
import { METHODS } from '../../../src/link/transport/grpc/methods.js';
import { linkSettings } from '../../../src/link/transport/net/settings.js';
import { loadTls } from '../../../src/link/transport/net/tls.js';
import { connectPair, connectParty, exchange, failureOf, pairOptions, patterned } from '../../support/pair.js';
import { faultProxy } from '../../support/proxy.js';
import { scratch } from '../../support/scratch.js';
import { identity, trusting } from './certificates.js';
import { MiB, openConnection, spawnParty, waitingLeader } from './support.js';

const [leader, follower, stranger] = await Promise.all(
  ['leader.test', 'follower.test', 'stranger.test'].map((name) => identity(name)),
);
const authority = await identity('ca.test', { isAuthority: true });
const issued = (name, options) => identity(name, { issuer: authority, ...options });
const PINNED = { leader: { tls: trusting(leader, follower) }, follower: { tls: trusting(follower, leader) } };
const WITH_CA = {
  leader: { tls: trusting(await issued('leader.test'), authority, 'follower.test') },
  follower: { tls: trusting(await issued('follower.test'), authority, 'leader.test') },
};

describe.each([
  ['pinned certificates', PINNED],
  ['a CA', WITH_CA],
])('with %s', (_trust, parties) => {
  test.each([
    ['fedbridge', 'both'],
    ['fedbridge', 'leader'],
    ['fedbridge', 'follower'],
    ['fedlearner', 'both'],
  ])('the %s protocol is encrypted and survives a cut when %s dials', async (protocol, dials) => {
    let sawClearText = false;
    const secrets = ['PRI * HTTP', 'test_trainer', patterned(16).data];
    const proxy = faultProxy({ onData: (bytes) => (sawClearText ||= secrets.some((text) => bytes.includes(text))) });
    const pair = await connectPair({ ...parties, protocol, dials, proxy });
    proxy.cutAfter(MiB);
    await exchange(pair, MiB);
    expect([pair.leader.protocol, sawClearText]).toEqual([protocol, false]);
  });
});

test("keygen's files are the whole set-up, and a process ends by itself", async () => {
  const dir = scratch();
  const [one, other] = await Promise.all(['one.test', 'other.test'].map((name) => generateKeyPair(name, dir)));
  const files = (own, peer) => ({ tls: { cert: own.certPath, key: own.keyPath, ca: peer.certPath } });
  const options = await pairOptions({ leader: files(one, other), follower: files(other, one) });
  const parties = [spawnParty('exchange', options.leader), spawnParty('exchange', options.follower)];
  expect(await Promise.all(parties.map(({ outcome }) => outcome))).toEqual(['closed', 'closed']);
});

test('with a CA, the name defaults to the host that is dialled', async () => {
  const party = async () => ({ tls: trusting(await issued('127.0.0.1'), authority) });
  await exchange(await connectPair({ leader: await party(), follower: await party() }));
});

test('bytes count as progress under TLS too', async () => {
  const proxy = faultProxy({ mbit: 8 });
  const pair = await connectPair({ ...PINNED, proxy, dials: 'follower', heartbeatTimeoutMs: 2400 });
  await exchange(pair, MiB);
  expect(pair.leader.state().reconnects).toBe(0);
});

test.each([
  ['an untrusted caller', PINNED, trusting(stranger, leader), /refused our certificate, which is not trusted/],
  ['an untrusted listener', PINNED, trusting(follower, stranger), /its certificate is not trusted by --tls-ca/],
  ['a pinned listener of another name', PINNED, trusting(follower, leader, 'x.test'), /leader.test", not "x.test"/],
  [
    'a wrongly named caller',
    WITH_CA,
    trusting(await issued('x.test'), authority, 'leader.test'),
    /our.*not "follower.test"/,
  ],
  ['a wrongly named listener', WITH_CA, { ...WITH_CA.follower.tls, serverName: undefined }, /its.*not "127.0.0.1"/],
  ['a caller without TLS', PINNED, undefined, /it uses TLS, and this party has no certificate/],
  ['a listener without TLS', { leader: {}, follower: {} }, PINNED.follower.tls, /it does not use TLS/],
])('%s is named, and the real peer is then served', async (_what, parties, tls, cause) => {
  const { address, logger, connecting } = await waitingLeader(parties.leader);
  const dialling = { role: 'follower', listen: false, peer: address, startTimeoutMs: 5000 };
  const { code, message } = await failureOf(connectParty({ ...dialling, tls }));
  expect(message).toMatch(cause);
  expect(code).toBe('REFUSED');
  if (!message.includes(': its certificate'))
    expect(logger.lines.join()).toMatch(/Refused a caller.*(certificate|TLS)/);
  await exchange({ follower: await connectParty({ ...dialling, ...parties.follower }), leader: await connecting });
});

test.each([
  ['expired', await issued('follower.test', { expired: true }), /refused our certificate, which expired on/],
  ['missing', {}, /refused our certificate, which is missing/],
])("a caller's certificate that is %s is named, and reaches no service", async (_what, { cert, key }, cause) => {
  const { address } = await waitingLeader(WITH_CA.leader);
  const tls = loadTls(WITH_CA.follower.tls, undefined);
  const connection = await vi.waitFor(() =>
    openConnection(address, { ...tls, context: { ...tls.context, cert, key } }),
  );
  await expect(connection.call(METHODS.call, { type: 'CONNECT', token: 'test_trainer-0' }, 5000)).rejects.toThrow(
    cause,
  );
});

test("a listener's certificate that has expired is named", async () => {
  const expired = await identity('leader.test', { expired: true });
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.now() - 1.5 * 86_400_000);
  const { address } = await waitingLeader({ tls: trusting(expired, follower) }).finally(() => clock.mockRestore());
  const dialling = connectParty({ role: 'follower', listen: false, peer: address, tls: trusting(follower, expired) });
  await expect(dialling).rejects.toThrow(/its certificate expired on/);
});

test("a refused certificate is named on both sides in Fedlearner's protocol too", async () => {
  const options = await pairOptions({
    ...PINNED,
    protocol: 'fedlearner',
    follower: { tls: trusting(stranger, leader) },
  });
  for (const failure of await Promise.all(Object.values(options).map((own) => failureOf(connectParty(own))))) {
    expect(failure).toMatchObject({ code: 'REFUSED', message: expect.stringMatching(/certificate.* is not trusted/) });
  }
});

test.each([
  [{ ...PINNED.leader.tls, key: undefined }, /--tls-key is missing/],
  [{ ...PINNED.leader.tls, cert: 'absent.crt' }, /Cannot read .* --tls-cert.*absent.crt/],
  [{ ...PINNED.leader.tls, ca: leader.key }, /--tls-ca holds no certificate/],
  [{ ...PINNED.leader.tls, key: follower.key }, /--tls-key is not the .*key of the certificate/],
  [trusting(await identity('old.test', { expired: true }), follower), /--tls-cert expired on/],
  [trusting(leader, authority), /give the peer's name with --tls-server-name/],
])("a fault in a party's own files shows before any wait: %#", (tls, cause) => {
  expect(() => linkSettings({ role: 'leader', tls })).toThrow(cause);
});
