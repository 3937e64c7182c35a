import { access, constants, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { invalidArgument, messageOf } from '../../core/errors.js';
import { flagOf } from '../../core/text.js';

/** Refuses, before any work is done, files that could not be written or that would overwrite the data or each other. */
export async function checkOutputs(files: Record<string, string | undefined>, data: string): Promise<void> {
  const taken = new Map([[resolve(data), 'data']]);
  for (const [option, path] of Object.entries(files)) {
    if (path === undefined) continue;
    const [given, other] = [`${flagOf(option)} ${path}`, taken.get(resolve(path))];
    if (other) throw invalidArgument(`${given} would overwrite ${flagOf(other)}. Choose another file.`);
    taken.set(resolve(path), option);
    const existing = await stat(path).catch(() => undefined);
    if (existing && !existing.isFile())
      throw invalidArgument(`${given} is not a plain file. Give the name of a file to write.`);
    await access(dirname(resolve(path)), constants.W_OK).catch((cause: unknown) => {
      throw invalidArgument(`Cannot write ${given}: ${messageOf(cause)}`);
    });
  }
}
