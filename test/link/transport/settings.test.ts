import { expect, test } from 'vitest';
import { ANY_HOST } from '../../../src/core/net/listen.js';
import { linkSettings } from '../../../src/link/transport/net/settings.js';
import { identity, trusting } from './certificates.js';

const tls = trusting(await identity('one.test'), await identity('other.test'));
const REMOTE = 'peer.test:1';

test.each([
  [{}, { host: '127.0.0.1', port: 50051 }],
  [
    { role: 'follower', peer: 'localhost:1' },
    { host: '127.0.0.1', port: 50052 },
  ],
  [
    { peer: '[::1]:1', listen: 7 },
    { host: '::1', port: 7 },
  ],
  [
    { peer: REMOTE, insecure: true, token: 'own' },
    { host: ANY_HOST, port: 50051 },
  ],
  [
    { peer: REMOTE, insecure: true, protocol: 'fedlearner' },
    { host: ANY_HOST, port: 50051 },
  ],
  [{ tls }, { host: ANY_HOST, port: 50051 }],
  [{ peer: 'localhost:1', listen: false }, undefined],
])('where a party listens: %#', (options, address) => {
  expect(linkSettings({ role: 'leader', ...options }).listen).toEqual(address);
});

test.each([
  [{ role: 'boss' }, /--role/],
  [{ protocol: 'grpc' }, /--protocol/],
  [{ token: '' }, /token/],
  [{ listen: false }, /--no-listen needs --peer/],
  [{ protocol: 'fedlearner' }, /both parties listen and dial/],
  [{ peer: REMOTE }, /clear text.*--insecure/],
  [{ listen: '0.0.0.0:1' }, /clear text.*--insecure/],
  [{ peer: REMOTE, insecure: true }, /needs a token of your own/],
  [{ peer: REMOTE, insecure: true, publicToken: 'job-0' }, /needs a token of your own/],
  [{ heartbeatTimeoutMs: 5 }, /--heartbeat-timeout/],
  [{ startTimeoutMs: Infinity }, /startTimeoutMs/],
  [{ receiveTimeoutMs: NaN }, /receiveTimeoutMs/],
  [{ streamQueueSize: 0 }, /streamQueueSize/],
  [{ maxBufferedBytes: '1' }, /maxBufferedBytes/],
  [{ maxTensorBytes: -1 }, /maxTensorBytes/],
])('%o is refused', (options, cause) => {
  const refusal = expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(cause) });
  expect(() => linkSettings({ role: 'leader', ...options })).toThrow(refusal);
});
