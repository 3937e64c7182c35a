// The job's end of its channel to the server that started it.
import type { Socket } from 'node:net';
import { deferred } from '../../core/deferred.js';
import type { Deferred } from '../../core/deferred.js';
import { FedbridgeError } from '../../core/errors.js';
import { answerForJob, ConnectionRelay } from '../../link/transport/net/shared-port.js';
import type { Values } from '../../options/option.js';
import type { Hosting, SharedBudget } from '../../run/hosting.js';
import type { Assignment, BudgetCall, FromJob, ToJob } from './messages.js';

/** The callback keeps a closed channel from throwing. A job whose server has gone is being stopped already. */
const send = (message: FromJob): void => void process.send?.(message, undefined, undefined, () => {});

/** Waits for the job's assignment, and resolves to all its options. */
export async function receiveJobOptions(): Promise<Values> {
  const assigned = deferred<Assignment>();
  const abort = new AbortController();
  const connections = new ConnectionRelay();
  const sockets: Socket[] = [];
  const calls: Deferred<unknown>[] = [];

  process.on('message', (message: ToJob, socket) => {
    switch (message.kind) {
      case 'assignment':
        return assigned.resolve(message.assignment);
      case 'connection':
        return void sockets.push((socket as Socket | undefined)?.on('error', () => {}) as Socket);
      case 'opening': {
        const next = sockets.shift();
        if (next) answerForJob(next, Buffer.from(message.bytes, 'base64'));
        return next && connections.pass(next);
      }
      case 'answer': {
        const { value, failure } = message;
        const call = calls.shift();
        if (calls.length === 0) process.channel?.unref();
        return failure
          ? call?.reject(new FedbridgeError(failure.code, failure.message, failure))
          : call?.resolve(value);
      }
      case 'abort':
        return abort.abort(new FedbridgeError('ABORTED', 'Stopped by the job server.'));
    }
  });
  process.once('disconnect', () => {
    for (const call of calls.splice(0)) call.reject(serverGone());
  });
  process.channel?.ref();
  const { id, dir, options, hasBudget } = await assigned.promise;
  process.channel?.unref();

  function ask<Answer>(call: BudgetCall): Promise<Answer> {
    if (!process.connected) return Promise.reject(serverGone());
    const answer = deferred<unknown>();
    calls.push(answer);
    process.channel?.ref();
    send({ kind: 'call', call });
    return answer.promise as Promise<Answer>;
  }
  const budget: SharedBudget = {
    fixBins: (...args) => ask({ name: 'fixBins', args }),
    admitCut: (...args) => ask({ name: 'admitCut', args }),
    admitQueries: (...args) => ask({ name: 'admitQueries', args }),
  };
  const hosting: Hosting = {
    dir,
    budget: hasBudget ? budget : undefined,
    onResult: (result) => send({ kind: 'result', counts: countsIn(result) }),
    onFailure: ({ code, message, publicReason }) => send({ kind: 'failure', failure: { code, message, publicReason } }),
  };
  return { ...options, jobId: id, sharedPort: connections.source, signal: abort.signal, hosting };
}

function serverGone(): FedbridgeError {
  return new FedbridgeError('INTERRUPTED', 'The job server has gone.');
}

/** From the result of any job: how many ids were shared, and how many rows were used. */
function countsIn(result: unknown): Record<string, number> {
  const { shared, scored, rows } = (result ?? {}) as {
    shared?: number;
    scored?: number;
    rows?: number | { shared: number };
  };
  const counts = typeof rows === 'object' ? { shared: rows.shared } : { shared, rows: scored ?? rows };
  return Object.fromEntries(Object.entries(counts).filter(([, count]) => count !== undefined)) as Record<
    string,
    number
  >;
}
