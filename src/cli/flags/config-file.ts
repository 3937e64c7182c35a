import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import type { Command } from 'commander';
import { FedbridgeError, messageOf } from '../../core/errors.js';
import { quoted } from '../../core/text.js';
import type { Flag } from './flag.js';

const isScalar = (value: unknown): value is string | number => ['string', 'number'].includes(typeof value);
const isNotForFiles = (key: string): boolean => ['config', 'help-all'].includes(key);

/** Fills in, from `--config`, each flag that neither the command line nor the environment gave. */
export function applyConfigFile(command: Command): void {
  const path = command.getOptionValue('config') as string | undefined;
  if (path === undefined) return;
  const invalid = (fault: string): FedbridgeError =>
    new FedbridgeError('INVALID_ARGUMENT', `--config ${path}: ${fault}`);
  let json: unknown;
  try {
    json = JSON.parse(readFileSync(path, 'utf8').replace(/^\uFEFF/, ''));
  } catch (cause) {
    // A parser's message quotes the file, which may hold the token.
    throw invalid(
      cause instanceof SyntaxError
        ? `it is not JSON${/ at position \d+/.exec(cause.message)?.[0] ?? ''}.`
        : messageOf(cause),
    );
  }
  if (typeof json !== 'object' || json === null || Array.isArray(json))
    throw invalid('it must be an object, keyed by flag name.');

  for (const [key, value] of Object.entries(json)) {
    const option = command.options.find(({ long }) => long === `--${key}` && !isNotForFiles(key));
    if (!option && isOfAnotherCommand(command, key)) continue;
    const spelling = /[A-Z_]/.test(key) ? ' Keys are spelt like the flags, such as "batch-size".' : '';
    if (!option) throw invalid(`${quoted(key)} is not a flag of fedbridge ${command.name()}.${spelling}`);
    const name = option.attributeName();
    if (['cli', 'env'].includes(command.getOptionValueSource(name) ?? '')) continue;
    try {
      const parsed = valueOf(option as Flag, value, dirname(path));
      if (parsed !== undefined) command.setOptionValueWithSource(name, parsed, 'config');
    } catch (cause) {
      throw invalid(`${quoted(key)} is invalid. ${messageOf(cause)}`);
    }
  }
}

/** So that one file can serve to train, to ping and to predict. */
function isOfAnotherCommand(command: Command, key: string): boolean {
  const takesConfig = ({ options }: Command): boolean => options.some(({ long }) => long === '--config');
  const siblings = command.parent?.commands.filter(takesConfig) ?? [];
  return !isNotForFiles(key) && siblings.some(({ options }) => options.some(({ long }) => long === `--${key}`));
}

function valueOf(option: Flag, value: unknown, baseDir: string): unknown {
  const { isRepeatable, isPath } = option.declared.type;
  if (!option.required) {
    if (typeof value !== 'boolean') throw new Error('It must be true or false.');
    return value ? !option.negate : undefined;
  }
  const items: unknown[] = Array.isArray(value) && isRepeatable ? value : [value];
  if (!items.every(isScalar)) throw new Error(`It must be text or ${isRepeatable ? 'a list' : 'a number'}.`);
  return items.map(String).reduce<unknown>((earlier, text) => {
    if (option.parseArg) return option.parseArg(text, earlier);
    if (/^file:\/\//i.test(text) && option.long === '--statsd')
      return `file://${resolve(baseDir, text.slice('file://'.length))}`;
    return isPath ? resolve(baseDir, text) : text;
  }, undefined);
}
