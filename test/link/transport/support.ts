import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { onTestFinished } from 'vitest';
import { Connection } from '../../../src/link/transport/grpc/connection.js';
import { decodeFrame } from '../../../src/link/transport/native/frame-codec.js';
import { CALL_HEADER, answerIn, helloOf, toWire } from '../../../src/link/transport/native/greeting.js';
import { METHODS } from '../../../src/link/transport/grpc/methods.js';
import { routeTo } from '../../../src/link/transport/net/route.js';
import { linkSettings } from '../../../src/link/transport/net/settings.js';
import { connectParty, memoryLogger } from '../../support/pair.js';
import { freePorts } from '../../support/ports.js';
import { fixture } from '../../support/scratch.js';

export const MiB = 2 ** 20;
export const freeAddress = async () => `127.0.0.1:${await freePorts(1)}`;
export const portOf = (address) => Number(address.split(':').at(-1));

/** Starts a server on loopback until the test ends, and returns its address. */
export async function serve(server) {
  const sockets = new Set();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => {})));
  await once(server.listen(await freePorts(1), '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return `127.0.0.1:${server.address().port}`;
}

/** Runs a scenario of `fixtures/link/party.js`. `outcome` is its last line, once it has ended by itself. */
export function spawnParty(scenario, options) {
  const args = [fixture('link', 'party.js'), scenario, JSON.stringify({ ...options, logger: undefined })];
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  onTestFinished(() => void child.kill('SIGKILL'));
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
  return { child, outcome: once(child, 'close').then(() => output.replace('connected\n', '').trim()) };
}

/** A leader that only listens, and is still waiting for its peer. */
export async function waitingLeader(options = {}) {
  const address = await freeAddress();
  const logger = memoryLogger();
  const connecting = connectParty({ role: 'leader', listen: address, logger, ...options });
  connecting.catch(() => {});
  return { address, logger, connecting };
}

export async function openConnection(address, tls = undefined) {
  const connection = await Connection.open(routeTo(address), tls, new AbortController().signal);
  onTestFinished(() => connection.destroy());
  return connection;
}

/** Opens one lane as a follower would, and leaves the frames to the test. */
export async function openLane(address, { method = 'push', token = 'test_trainer-0', hello = {} } = {}) {
  const own = toWire({ ...helloOf(linkSettings({ role: 'follower' }), 'by hand'), ...hello });
  const header = METHODS.call.requestSerialize({ type: 'CONNECT', token, identifier: own.identifier, hello: own });
  const connection = await openConnection(address);
  const asGiven = { ...METHODS[method], requestSerialize: (frame) => frame };
  const stream = connection.stream(asGiven, { [CALL_HEADER]: header });
  const frames = [];
  stream.on('data', (bytes) => frames.push(decodeFrame(bytes)));
  const [metadata] = await once(stream, 'metadata');
  return { connection, stream, frames, answer: answerIn(metadata) };
}
