import type { Exchange } from '../link/bridge/exchange.js';
import { FedbridgeError } from '../core/errors.js';

function abortReason({ reason }: AbortSignal): FedbridgeError {
  if (reason instanceof FedbridgeError) return reason;
  return new FedbridgeError('ABORTED', 'Aborted while matching ids.', { cause: reason });
}

/** Stops waiting for the work once the signal is raised, and does not begin it afterwards. */
export function untilAborted<Result>(work: () => Promise<Result>, signal?: AbortSignal): Promise<Result> {
  if (!signal) return work();
  if (signal.aborted) return Promise.reject(abortReason(signal));
  return new Promise((resolve, reject) => {
    const onAbort = (): void => reject(abortReason(signal));
    signal.addEventListener('abort', onAbort, { once: true });
    work()
      .finally(() => signal.removeEventListener('abort', onAbort))
      .then(resolve, reject);
  });
}

/** An exchange on which nothing more is said or awaited once the signal is raised. */
export function abortable(exchange: Exchange, signal?: AbortSignal): Exchange {
  return {
    start: () => untilAborted(() => exchange.start(), signal),
    send: (name, tensor) => untilAborted(() => exchange.send(name, tensor), signal),
    receive: (name) => untilAborted(() => exchange.receive(name), signal),
    commit: () => untilAborted(() => exchange.commit(), signal),
  };
}
