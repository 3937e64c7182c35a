import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { flagOf, formatCount, quoted, wildcardPattern } from '../../core/text.js';
import { compareText } from './cells.js';
import { dataError, readFailure } from './faults.js';
import { MAX_BLOCKS } from './limits.js';

const MAX_DEPTH = 32;

/** What Spark, Hadoop, S3, Office and file managers leave beside the data. */
const MARKER =
  /^(\.|~\$|_(SUCCESS|FAILED|temporary|metadata|common_metadata|spark_metadata|_MACOSX)$|_(committed|started)_|(Thumbs\.db|desktop\.ini)$)|_\$folder\$$/;

function isBlockName(name: string): boolean {
  return name !== '' && !MARKER.test(name) && !/[\\\0]/.test(name);
}

/**
 * The ids of the files under a directory, sorted: `./00.tfrecord` at the top, `20240101/part-0` below it.
 * The wildcard (`*`, `?`, `[a-z]`) may match a file's name, its id or its whole path.
 */
export async function listBlocks(dir: string, wildcard?: string): Promise<string[]> {
  const paths: string[] = [];
  await collectFiles(dir, [], paths).catch((caught: unknown) => {
    throw readFailure(dir, caught);
  });
  const pattern = blockPattern(wildcard || '*');
  const ids = paths
    .map((path) => ({ path, id: path.includes('/') ? path : `./${path}` }))
    .filter(({ path, id }) => [basename(path), path, id, join(dir, path)].some((form) => pattern.test(form)))
    .map(({ id }) => id);
  if (ids.some((id) => id.startsWith('_delta_log/'))) {
    throw dataError(`${dir} is a Delta table, whose files may hold deleted rows. Export it as plain Parquet.`);
  }
  if (ids.length > 0) return ids.sort(compareText);
  if (paths.length === 0) throw dataError(`${dir} holds no data files. Check the path.`);
  throw dataError(`No file in ${dir} matches ${quoted(wildcard ?? '')}. Check ${flagOf('dataPathWildcard')}.`);
}

async function collectFiles(dir: string, parents: string[], paths: string[]): Promise<void> {
  if (parents.length > MAX_DEPTH) {
    throw dataError(`${dir} has directories more than ${MAX_DEPTH} deep. Look for a link that leads in a circle.`);
  }
  for (const entry of await readdir(join(dir, ...parents), { withFileTypes: true })) {
    if (!isBlockName(entry.name)) continue;
    const parts = [...parents, entry.name];
    const target = entry.isSymbolicLink() ? await stat(join(dir, ...parts)) : entry;
    if (target.isDirectory()) await collectFiles(dir, parts, paths);
    else if (target.isFile() && paths.push(parts.join('/')) > MAX_BLOCKS) {
      throw dataError(
        `${dir} holds more than ${formatCount(MAX_BLOCKS)} files, which is the limit. Use larger blocks.`,
      );
    }
  }
}

function blockPattern(wildcard: string): RegExp {
  try {
    return wildcardPattern(wildcard, { hasSets: true });
  } catch (cause) {
    throw dataError(
      `${flagOf('dataPathWildcard')} ${quoted(wildcard)} has a range that runs backwards. Correct it.`,
      cause,
    );
  }
}
