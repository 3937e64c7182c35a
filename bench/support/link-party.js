// One end of several links, raw TCP among them. The parent sends both ends the same commands.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import net from 'node:net';
import { Bridge } from '../../dist/index.js';

const isLeader = process.argv[2] === 'leader';
const links = new Map();
const tensorOf = (data) => ({ dtype: 'float32', shape: [data.length], data });
const SIGNAL = new Float32Array(1);

/** Does what a bridge must do at the least: each message ends up in an array of its own, copied once. */
function rawLink(socket) {
  const chunks = [];
  let wake;
  socket.on('data', (chunk) => {
    chunks.push(chunk);
    wake?.();
  });
  async function receive(byteLength) {
    const bytes = Buffer.allocUnsafeSlow(byteLength);
    for (let filled = 0; filled < byteLength;) {
      if (chunks.length === 0) await new Promise((resolve) => (wake = resolve));
      const copied = chunks[0].copy(bytes, filled);
      filled += copied;
      if (copied === chunks[0].length) chunks.shift();
      else chunks[0] = chunks[0].subarray(copied);
    }
    return new Float32Array(bytes.buffer);
  }
  const send = (data) => socket.write(new Uint8Array(data.buffer));
  return {
    async roundTrip(data) {
      if (isLeader) send(data);
      const received = await receive(data.byteLength);
      if (!isLeader) send(data);
      return received;
    },
    async oneWay(data) {
      if (!isLeader) return receive(data.byteLength);
      if (!send(data)) await once(socket, 'drain');
    },
    close: () => socket.end(),
  };
}

function bridgeLink(bridge) {
  return {
    bridge,
    async roundTrip(data) {
      await bridge.start();
      if (isLeader) await bridge.send('ping', tensorOf(data));
      const received = await bridge.receive(isLeader ? 'pong' : 'ping');
      if (!isLeader) await bridge.send('pong', tensorOf(data));
      await bridge.commit();
      return received.data;
    },
    async oneWay(data) {
      await bridge.start();
      const received = await (isLeader ? bridge.send('block', tensorOf(data)) : bridge.receive('block'));
      await bridge.commit();
      return received?.data;
    },
    close: () => bridge.close(),
  };
}

let accepted;

const COMMANDS = {
  async listenRaw({ host, port }) {
    const server = net.createServer({ noDelay: true });
    accepted = once(server, 'connection').finally(() => server.close());
    await once(server.listen(port, host), 'listening');
  },

  async openRaw({ name, host, port }) {
    const [socket] = isLeader ? [net.connect({ host, port, noDelay: true })] : await accepted;
    links.set(name, rawLink(socket));
  },

  async openBridge({ name, options }) {
    const bridge = await Bridge.connect(options);
    assert.equal(bridge.protocol, options.protocol);
    links.set(name, bridgeLink(bridge));
  },

  /** The mean time of `count` calls of `roundTrip` or `oneWay`, in ms. */
  async time({ name, work, bytes, count }) {
    const link = links.get(name);
    const data = new Float32Array(bytes / 4);
    for (let i = 0; i < data.length; i++) data[i] = Math.imul(i + 1, 0x9e3779b1) / 2 ** 31;
    await link.roundTrip(SIGNAL); // Both ends are ready.
    let received;
    const startMs = performance.now();
    for (let i = 0; i < count; i++) received = await link[work](data);
    if (work === 'oneWay') await link.roundTrip(SIGNAL); // Everything has arrived.
    const elapsedMs = performance.now() - startMs;
    if (work === 'roundTrip' || !isLeader) assert.deepEqual(received, data);
    return elapsedMs / count;
  },

  /** Runs iterations with a tensor each way, `overlap` at a time, and then gives the memory that is in use. */
  async iterate({ name, bytes, count, overlap }) {
    const { bridge } = links.get(name);
    const tensor = tensorOf(new Float32Array(bytes / 4));
    const arrivals = [];
    for (let i = 0; i < count; i++) {
      await bridge.start();
      await bridge.send('values', tensor);
      arrivals.push(bridge.receive('values'));
      await bridge.commit();
      if (arrivals.length === overlap) await arrivals.shift();
    }
    await Promise.all(arrivals);
    const residentBytes = process.memoryUsage.rss();
    // The second collection waits for the first to have freed its array buffers.
    globalThis.gc();
    globalThis.gc();
    const { heapUsed, external } = process.memoryUsage();
    return { residentBytes, liveBytes: heapUsed + external };
  },

  async close() {
    for (const link of links.values()) await link.close();
  },
};

process.on('message', async ({ command, settings }) => process.send({ result: await COMMANDS[command](settings) }));
process.on('disconnect', () => process.exit());
