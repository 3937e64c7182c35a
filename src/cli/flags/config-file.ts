// `--config`: a JSON object keyed by flag name. One file can serve several commands. A key that only another command
// has is passed over, and a section named after a command, such as `"predict": { ... }`, holds for that command alone.
import { statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import type { Command } from 'commander';
import * as z from 'zod';
import { invalidArgument, messageOf } from '../../core/errors.js';
import { readJsonObject } from '../../core/files.js';
import { quoted } from '../../core/text.js';
import type { Values } from '../../options/option.js';
import type { Flag } from './flag.js';

const OBJECT = z.record(z.string(), z.unknown());

const isScalar = (value: unknown): value is string | number => ['string', 'number'].includes(typeof value);

function flagNamed(command: Command, key: string): Flag | undefined {
  if (['config', 'help-all'].includes(key)) return undefined;
  return command.options.find(({ long }) => long === `--${key}`) as Flag | undefined;
}

/** Fills in, from `--config`, each flag that neither the command line nor the environment gave. */
export function applyConfigFile(command: Command): void {
  const path = command.getOptionValue('config') as string | undefined;
  if (path === undefined) return;
  try {
    applyConfig(command, readJsonObject(path), dirname(path));
  } catch (cause) {
    throw invalidArgument(`--config ${path}: ${messageOf(cause)}`);
  }
}

/** Paths in it are relative to `baseDir`. */
export function applyConfig(command: Command, config: Values, baseDir: string): void {
  for (const [key, value] of Object.entries(valuesFor(command, config, baseDir)))
    applyValue(command, key, value, baseDir);
}

/** The file's keys that are meant for this command, its own section last. */
function valuesFor(command: Command, file: Values, baseDir: string): Values {
  const commands =
    command.parent?.commands.filter(({ options }) => options.some(({ long }) => long === '--config')) ?? [];
  const isForOthers = (key: string): boolean =>
    !flagNamed(command, key) && commands.some((other) => other.name() === key || flagNamed(other, key));
  const shared = Object.fromEntries(Object.entries(file).filter(([key]) => !isForOthers(key)));
  const section = OBJECT.safeParse(file[command.name()] ?? {}).data;
  if (!section) throw new Error(`${quoted(command.name())} must be an object, keyed by flag name.`);

  // For `train`, `out` is the run directory. The other commands do not write there, and those that score read from it.
  const { out } = file;
  const isRunDirectory =
    typeof out === 'string' && statSync(resolve(baseDir, out), { throwIfNoEntry: false })?.isDirectory();
  if (isRunDirectory && command.name() !== 'train') {
    delete shared.out;
    if (flagNamed(command, 'from')) shared.from ??= out;
  }
  return { ...shared, ...section };
}

function applyValue(command: Command, key: string, value: unknown, baseDir: string): void {
  const flag = flagNamed(command, key);
  const spelling = /[A-Z_]/.test(key) ? ' Keys are spelt like the flags, such as "batch-size".' : '';
  if (!flag) throw new Error(`${quoted(key)} is not a flag of fedbridge ${command.name()}.${spelling}`);
  const name = flag.attributeName();
  if (['cli', 'env'].includes(command.getOptionValueSource(name) ?? '')) return;
  try {
    const parsed = valueOf(flag, value, baseDir);
    if (parsed !== undefined) command.setOptionValueWithSource(name, parsed, 'config');
  } catch (cause) {
    throw new Error(`${quoted(key)} is invalid. ${messageOf(cause)}`);
  }
}

function valueOf(option: Flag, value: unknown, baseDir: string): unknown {
  const { isRepeatable, isPath } = option.declared.type;
  if (!option.required) {
    if (typeof value !== 'boolean') throw new Error('It must be true or false.');
    return value ? !option.negate : option.optional ? false : undefined;
  }
  const items: unknown[] = Array.isArray(value) && isRepeatable ? value : [value];
  if (!items.every(isScalar)) throw new Error(`It must be text or ${isRepeatable ? 'a list' : 'a number'}.`);
  return items.map(String).reduce<unknown>((earlier, text) => {
    if (option.parseArg) return option.parseArg(text, earlier);
    if (/^file:\/\//i.test(text) && option.long === '--statsd')
      return `file://${resolve(baseDir, text.slice('file://'.length))}`;
    return isPath && !(text === '-' && option.long === '--data') ? resolve(baseDir, text) : text;
  }, undefined);
}
