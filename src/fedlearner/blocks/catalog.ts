// Which blocks a party has, in which order, and what Fedlearner calls them. A data join leaves its blocks as
//   data_block/partition_0000/NAME.partition_0000.00000000.START-END.data
// each with a `.meta` file that is written last. Any other directory may have a folder for each day.
import { basename, join } from 'node:path';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { formatCount, quoted } from '../../core/text.js';
import { listBlocks } from '../../data/read/blocks.js';
import type { TrainingOptions } from '../../methods/method.js';

const JOINED_BLOCK =
  /^(?<stem>(?<partition>partition_\d+)\/(?<name>[^./]+)\.\k<partition>\.\d+)\.\d+-(?<end>\d+)\.data$/;
const DAY_FOLDER = /^(\d{8})\/[^/]+$/;

type Choice = Pick<TrainingOptions, 'dataSource' | 'dataPathWildcard' | 'startDate' | 'endDate'>;

/** The directory to read, and its blocks in order. Undefined if the flags leave that to the reader. */
export async function chooseBlocks(
  path: string,
  choice: Choice,
  logger: Logger,
): Promise<{ dir: string; blockIds: string[] } | undefined> {
  const { dataSource, startDate, endDate } = choice;
  if (!dataSource && !startDate && !endDate) return undefined;
  const dir = dataSource ? join(path, 'data_block') : path;
  const blockIds = dataSource ? await joinedBlocks(dir, choice, logger) : await datedBlocks(dir, choice, logger);
  if (blockIds.length > 0) return { dir, blockIds };
  throw new FedbridgeError('INVALID_DATA', `No block in ${dir} lies between --start-date and --end-date. Check both.`);
}

/** The id by which Fedlearner offers a block. */
export function wireIdOf(blockId: string, { dataSource }: Choice): string {
  return dataSource ? basename(blockId, '.data') : blockId;
}

/** As YYYYMMDD. */
export function dayOf(blockId: string): string | undefined {
  return JOINED_BLOCK.exec(blockId)?.groups?.end.slice(0, 8) ?? DAY_FOLDER.exec(blockId)?.[1];
}

/** As in Fedlearner, a block goes by its end time, as a number: it is after the start date, and not after the end date. */
async function joinedBlocks(
  dir: string,
  { dataSource, startDate, endDate }: Choice,
  logger: Logger,
): Promise<string[]> {
  const files = new Set(await listBlocks(dir));
  const all = [...files].flatMap((id) => {
    const parts = JOINED_BLOCK.exec(id)?.groups;
    return parts ? [{ id, name: parts.name, end: Number(parts.end), isWhole: files.has(`${parts.stem}.meta`) }] : [];
  });
  const named = all.filter(({ name }) => name === dataSource);
  const blocks = named.filter(({ isWhole }) => isWhole).sort((one, other) => one.end - other.end);
  if (blocks.length < named.length) {
    const count = formatCount(named.length - blocks.length);
    logger.warn(`${dir}: blocks without a .meta file are unfinished, and ${count} are left out.`);
  }
  if (blocks.length === 0) {
    const other = all.find(({ name }) => name !== dataSource);
    const hint = other ? `It has those of ${quoted(other.name)}.` : 'Check --data-source and --data-path.';
    throw new FedbridgeError('INVALID_DATA', `${dir} has no block of the join ${quoted(dataSource ?? '')}. ${hint}`);
  }
  const { end: example } = blocks[0];
  for (const date of new Set([startDate, endDate])) {
    if (!date || String(date).length === String(example).length) continue;
    logger.warn(`The date ${date} is compared as a number with end times such as ${example}. Give it as many digits.`);
  }
  return blocks
    .filter(({ end }) => (!startDate || end > startDate) && (!endDate || end <= endDate))
    .map(({ id }) => id);
}

/** A folder named after a day stands for its first second, and both dates are included. Other blocks are all kept. */
async function datedBlocks(dir: string, choice: Choice, logger: Logger): Promise<string[]> {
  const [start = 0, end = Infinity] = [choice.startDate, choice.endDate].map((date) => {
    if (!date) return undefined;
    if ([8, 14].includes(String(date).length)) return Number(String(date).padEnd(14, '0'));
    throw invalidArgument(`--start-date and --end-date must be YYYYMMDD or YYYYMMDDhhmmss, not ${date}.`);
  });
  const ids = await listBlocks(dir, choice.dataPathWildcard);
  const times = ids.map((id) => Number(DAY_FOLDER.exec(id)?.[1].padEnd(14, '0')));
  if (times.every(Number.isNaN)) logger.warn(`${dir} has no folder named YYYYMMDD, so the dates leave no block out.`);
  return ids.filter((_, at) => !(times[at] < start || times[at] > end));
}
