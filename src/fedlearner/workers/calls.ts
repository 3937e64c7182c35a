// What a worker asks of its party's master. Rank 0 calls it directly, and the others over a bridge, an iteration a call.
import type { Tensors } from '../../core/tensor.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { sendBytes } from '../../protocol/bytes.js';
import type { Traffic } from '../../protocol/cut.js';
import type { Bundle } from '../../run/store/bundle.js';
import type { InputBinding } from '../../run/store/trained-half.js';
import type { LeakScores } from '../../run/summary.js';
import type { Block } from '../blocks/dealer.js';

/** What every worker of a party has from rank 0, so that the others need no run directory. */
export interface RunState {
  binding: InputBinding;
  /** In hex. */
  secret?: string;
  labelsDigest?: string;
  /** What all workers must have alike, by option. */
  settings: Record<string, unknown>;
}

export interface StepReport {
  rows: number;
  epoch: number;
  epochFraction: number;
  /** Of the block in which the batch begins. */
  turn: number;
  loss?: number;
}

export interface WorkerTotals {
  bytes: Traffic;
  reconnects: number;
  roundTripMs: number;
  leak?: LeakScores;
  /** Set if the worker's peer failed after the last step. */
  peerFault?: string;
}

/** The value that each call takes, and the one that it gives. Tensors travel beside them. */
export interface Calls {
  /** Gives the weights. */
  join: [null, RunState & { step: number }];
  /** The leader's next block. A follower names the one that it was offered. */
  block: [{ offered?: string }, Block | undefined];
  /** Takes gradients and gives weights, or in evaluation takes logits and labels. */
  step: [StepReport, { step: number }];
  finish: [WorkerTotals, null];
}

export type CallMaster = <Name extends keyof Calls>(
  name: Name,
  value: Calls[Name][0],
  tensors?: Tensors,
) => Promise<Bundle<Calls[Name][1]>>;

async function send(exchange: Exchange, { value, tensors }: Bundle<unknown>): Promise<void> {
  await sendBytes(exchange, 'header', Buffer.from(JSON.stringify({ value, names: Object.keys(tensors) })));
  for (const [name, tensor] of Object.entries(tensors)) await exchange.send(name, tensor);
}

/** The other end is this party's own process, and has shown the cluster's token. */
async function receive<Value>(exchange: Exchange): Promise<Bundle<Value>> {
  const header = Buffer.from((await exchange.receive('header')).data as Uint8Array);
  const { value, names } = JSON.parse(header.toString()) as { value: Value; names: string[] };
  const tensors: Tensors = {};
  for (const name of names) tensors[name] = await exchange.receive(name);
  return { value, tensors };
}

/** Calls take turns, since a worker asks for its next block while it steps. */
export function callsOver(master: Exchange): CallMaster {
  const inTurn = turnTaker();
  return <Name extends keyof Calls>(name: Name, value: Calls[Name][0], tensors: Tensors = {}) =>
    inTurn(async () => {
      await master.start();
      await send(master, { value: [name, value], tensors });
      const reply = await receive<Calls[Name][1]>(master);
      await master.commit();
      return reply;
    });
}

/** Gives a function that runs each piece of work once the one before it has ended. */
export function turnTaker(): <Result>(work: () => Result | Promise<Result>) => Promise<Result> {
  let last: Promise<unknown> = Promise.resolve();
  return (work) => {
    const result = last.then(work);
    last = result.catch(() => {});
    return result;
  };
}

/** Resolves once the worker has finished. */
export async function answerCalls(worker: Exchange, call: CallMaster): Promise<void> {
  for (let name: keyof Calls | undefined; name !== 'finish';) {
    await worker.start();
    const { value, tensors } = await receive<[keyof Calls, Calls[keyof Calls][0]]>(worker);
    name = value[0];
    await send(worker, await call(name, value[1], tensors));
    await worker.commit();
  }
}
