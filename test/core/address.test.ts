import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatAddress, isLoopback, parseAddress } from '../../src/core/net/address.js';

const SEEDED = { seed: 1, numRuns: 1000 };

test('an address that was written is read back', () => {
  const address = fc.record({
    host: fc.oneof(fc.domain(), fc.ipV4(), fc.ipV6()),
    port: fc.integer({ min: 1, max: 65_535 }),
  });
  const check = (value) => void expect(parseAddress(formatAddress(value), '--peer')).toEqual(value);
  fc.assert(fc.property(address, check), { ...SEEDED, numRuns: 300 });
});

test('any text gives a usable address, or names the flag', () => {
  const text = fc.string({ unit: fc.constantFrom(...'[]::.a019 \n/', '::1', ':80') });
  const check = (value) => {
    try {
      const { host, port } = parseAddress(value, '--listen', 'localhost');
      return /^[\w.:%-]+$/.test(host) && port >= 1 && port <= 65_535;
    } catch (error) {
      return error.code === 'INVALID_ARGUMENT' && /^--listen takes \[HOST:\]PORT.*$/.test(error.message);
    }
  };
  fc.assert(fc.property(text, check), SEEDED);
});

test.each(['50051', 'host', 'host:0', 'host:65536', '::1:80', '[host]:80', 'http://host:80', ''])(
  '%o is no peer',
  (text) => expect(() => parseAddress(text, '--peer')).toThrow(/--peer takes HOST:PORT/),
);

test('only what is sure to stay on this machine is loopback', () => {
  const hosts = ['LocalHost', '127.9.0.1', '::1', '127.example.com', 'localhost.example.com', '0.0.0.0', '::'];
  expect(hosts.filter(isLoopback)).toEqual(hosts.slice(0, 3));
});
