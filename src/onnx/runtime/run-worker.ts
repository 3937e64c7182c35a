// The piscina worker on which slow programs run.
import { move, transferableSymbol, valueSymbol, workerData } from 'piscina';
import { ExitLock } from './exit-lock.js';
import { SessionCache, type Program, type Value } from './sessions.js';

export type WorkerSetup = { threads: number; lockState: Int32Array };

const { threads, lockState } = workerData as WorkerSetup;
const sessions = new SessionCache(threads);
const lock = new ExitLock(lockState);

/** Resolves to a `RunResult`, whose buffers are moved to the caller instead of copied. */
export async function run({ program, feeds }: { program: Program; feeds: Value[] }): Promise<unknown> {
  const result = await lock.hold(() => sessions.run(program, feeds));
  const buffers = [...result.outputs.values()].map(({ data }) => data.buffer);
  return move({ [transferableSymbol]: buffers, [valueSymbol]: result });
}

export function close(): Promise<void> {
  return lock.hold(() => sessions.close());
}
