// Plain JavaScript, so that benchmarks can use it too. Tests use `proxy.ts`, which cleans up after them.
import { once } from 'node:events';
import net from 'node:net';

const MAX_QUEUED_BYTES = 2 ** 25;
/** A throttled link delivers a little at a time, as a real one does. */
const SLICE_MS = 5;

/** A loopback TCP proxy that delays, throttles, cuts and silences connections. */
export class FaultProxy {
  /** Every byte that it has been given, in both directions. */
  bytes = 0;
  connections = 0;
  #sockets = new Set();
  #silenced = new WeakSet();
  #routes = [];
  #isSwallowing = false;
  #cutAtBytes = Infinity;

  constructor({ rttMs = 0, mbit = Infinity, onData = () => {} } = {}) {
    Object.assign(this, { rttMs, mbit, onData });
  }

  /** Returns a port that leads to the given one. */
  async via(port, ownPort = 0) {
    const server = net.createServer({ noDelay: true, allowHalfOpen: true }, (near) => this.#join(near, port));
    await once(server.listen(ownPort, '127.0.0.1'), 'listening');
    this.#routes.push({ server, ownPort: server.address().port });
    return server.address().port;
  }

  /** Ends every open connection, and loses what is on its way. */
  cut() {
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Cuts after exactly this many more bytes. */
  cutAfter(bytes) {
    this.#cutAtBytes = this.bytes + bytes;
  }

  /** Open connections drop everything from now on, hang-ups too. New ones work. */
  silence() {
    for (const socket of this.#sockets) this.#silenced.add(socket);
  }

  /** Like `silence`, for new connections too, until `restart`. */
  swallow() {
    this.#isSwallowing = true;
    this.silence();
  }

  /** Cuts, and refuses connections until `restart`. */
  stop() {
    for (const { server } of this.#routes) server.close();
    this.cut();
  }

  async restart() {
    this.#isSwallowing = false;
    for (const { server, ownPort } of this.#routes) {
      if (!server.listening) await once(server.listen(ownPort, '127.0.0.1'), 'listening');
    }
  }

  #join(near, port) {
    this.connections++;
    this.#track(near);
    if (this.#isSwallowing) return void near.on('end', () => near.destroy()).resume();
    const far = this.#track(net.connect({ host: '127.0.0.1', port, noDelay: true, allowHalfOpen: true }));
    this.#forward(near, far);
    this.#forward(far, near);
  }

  #track(socket) {
    this.#sockets.add(socket);
    return socket.on('error', () => {}).on('close', () => this.#sockets.delete(socket));
  }

  #forward(from, to) {
    const queue = [];
    let queuedBytes = 0;
    let freeAtMs = 0;
    let timer;
    const drain = () => {
      clearTimeout(timer);
      while (queue.length > 0 && queue[0].dueMs <= performance.now()) {
        const { bytes, then } = queue.shift();
        queuedBytes -= bytes.length;
        if (!this.#silenced.has(from)) to.write(bytes, then);
      }
      if (queuedBytes + to.writableLength > MAX_QUEUED_BYTES) from.pause();
      else from.resume();
      if (queue.length > 0 && !to.destroyed) timer = setTimeout(drain, Math.max(0, queue[0].dueMs - performance.now()));
    };
    const enqueue = (bytes, then) => {
      if (this.#silenced.has(from)) return;
      freeAtMs = Math.max(freeAtMs, performance.now()) + (bytes.length * 8) / this.mbit / 1000;
      queuedBytes += bytes.length;
      queue.push({ bytes, then, dueMs: freeAtMs + this.rttMs / 2 });
      drain();
    };
    to.on('drain', drain).on('close', () => clearTimeout(timer));
    from.on('end', () => enqueue(Buffer.alloc(0), () => to.end()));
    from.on('close', () => enqueue(Buffer.alloc(0), () => to.destroy()));
    from.on('data', (given) => {
      const bytes = given.subarray(0, this.#cutAtBytes - this.bytes);
      this.bytes += bytes.length;
      this.onData(bytes);
      if (from.destroyed) return;
      const sliceBytes = Math.min(bytes.length, Math.ceil((this.mbit * 1000 * SLICE_MS) / 8));
      for (let at = 0; at < bytes.length; at += sliceBytes) enqueue(bytes.subarray(at, at + sliceBytes));
      if (this.bytes < this.#cutAtBytes) return;
      this.#cutAtBytes = Infinity;
      this.cut();
    });
  }
}
