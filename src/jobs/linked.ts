import { Bridge } from '../link/connect.js';
import type { BridgeOptions } from '../link/connect.js';
import { toFedbridgeError } from '../core/errors.js';
import { otherRole } from '../core/role.js';
import { loggerOf, observerOf } from './options.js';
import type { JobOptions } from './options.js';

/** Connects, does the work, and closes. If the work fails, the peer is told why. */
export async function withBridge<Result>(
  options: JobOptions & BridgeOptions,
  work: (bridge: Bridge) => Promise<Result>,
): Promise<Result> {
  const observe = observerOf(options);
  observe({ kind: 'phase', phase: 'connecting' });
  const bridge = await Bridge.connect(options);
  const encrypted = options.tls !== undefined;
  const peer = options.peer ?? `the ${otherRole(options.role)}, which dialled in`;
  observe({ kind: 'connected', status: () => ({ peer, encrypted, ...bridge.state() }) });
  loggerOf(options).info(`Connected to the ${otherRole(options.role)}${encrypted ? ', over TLS' : ''}.`);
  try {
    const result = await work(bridge);
    await bridge.close();
    return result;
  } catch (caught) {
    const error = toFedbridgeError(caught);
    await bridge.fail(error);
    throw error;
  }
}

/** For a job with nothing to save, an interrupt is as good as an abort. */
export function stoppingAtOnce<Options extends JobOptions>(options: Options): Options {
  const signals = [options.signal, options.interrupt].filter((signal) => signal !== undefined);
  return { ...options, signal: AbortSignal.any(signals) };
}
