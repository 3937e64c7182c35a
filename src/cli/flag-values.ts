// Turning a flag's text into its value. Ranges are checked where the values are used.
import { InvalidArgumentError } from 'commander';
import type { Option } from 'commander';

const BYTE_UNITS: Record<string, number> = {
  '': 1,
  b: 1,
  kib: 2 ** 10,
  mib: 2 ** 20,
  gib: 2 ** 30,
  kb: 1e3,
  mb: 1e6,
  gb: 1e9,
};

export function number(text: string): number {
  if (text.trim() !== '' && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError('It must be a number.');
}

export function count(text: string): number {
  if (Number.isSafeInteger(number(text)) && number(text) >= 0) return number(text);
  throw new InvalidArgumentError('It must be a whole number, 0 or more.');
}

export function seconds(text: string): number {
  if (number(text) > 0) return number(text);
  throw new InvalidArgumentError('It must be a number of seconds above 0.');
}

export function bytes(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?(?:e\+?\d+)?) ?([a-z]*)$/.exec(text.toLowerCase()) ?? [];
  if (Object.hasOwn(BYTE_UNITS, unit) && Number(amount) > 0) return Math.ceil(Number(amount) * BYTE_UNITS[unit]);
  throw new InvalidArgumentError('It must be a size, such as 67108864 or 64MiB.');
}

/** Separated by commas, and the flag may be repeated. */
export function list(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',').map((item) => item.trim())].filter((item) => item !== '');
}

export function inputColumns(text: string, earlier: Record<string, string[]> = {}): Record<string, string[]> {
  const [, name, columns] = /^([^=]+)=(.+)$/.exec(text) ?? [];
  if (!name || list(columns).length === 0) throw new InvalidArgumentError('It must be NAME=COLUMN,COLUMN,...');
  if (Object.hasOwn(earlier, name)) throw new InvalidArgumentError(`The input ${name} has been mapped already.`);
  return { ...earlier, [name]: list(columns) };
}

export function isRepeatable({ parseArg }: Option): boolean {
  return parseArg === list || parseArg === inputColumns;
}

/** Also takes Fedlearner's names for the levels. */
export function logLevel(text: string): string {
  const name = text.toLowerCase();
  const level = { warning: 'warn', critical: 'error', fatal: 'error' }[name] ?? name;
  if (['debug', 'info', 'warn', 'error'].includes(level)) return level;
  throw new InvalidArgumentError('It must be debug, info, warn or error.');
}
