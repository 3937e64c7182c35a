import { onTestFinished } from 'vitest';
import { FaultProxy } from './fault-proxy.js';
import { freePorts } from './ports.js';

/** Listens on ports that nothing else can take between `stop` and `restart`. */
class TestProxy extends FaultProxy {
  async via(port) {
    return super.via(port, await freePorts(1));
  }
}

/** A `FaultProxy` that stops when the current test ends. Options: `rttMs`, `mbit`, `onData`. */
export function faultProxy(options = {}) {
  const proxy = new TestProxy(options);
  onTestFinished(() => proxy.stop());
  return proxy;
}
