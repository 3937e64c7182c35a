// What a worker thread runs: the tasks, with their large results moved to the main thread instead of copied.
import { move } from 'piscina';
import { freeArrays } from '../../core/tensor.js';
import * as tasks from './tasks.js';

export { makeMasks } from './tasks.js';

export const makeHints = (task: tasks.HintTask): unknown => move(tasks.makeHints(task));
export const encryptChunk = (task: tasks.EncryptTask): unknown => move(tasks.encryptChunk(task));

export function sumChunk(task: tasks.SumTask): Uint32Array | undefined {
  const sums = tasks.sumChunk(task);
  freeArrays([task.chunk]);
  return sums;
}
