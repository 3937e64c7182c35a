// Turns a command's schema into commander's options.
import { InvalidArgumentError, Option as CommanderOption } from 'commander';
import type { Command } from 'commander';
import { messageOf } from '../../core/errors.js';
import { flagOf } from '../../core/text.js';
import { FEDLEARNER_NAMES } from '../../options/link.js';
import { flagFor } from '../../options/option.js';
import type { Option, OptionTable } from '../../options/option.js';
import { onByDefault, yesOrNo } from '../../options/values.js';

/** The help shows these first, and the other groups in the schema's order. */
const FIRST_GROUPS = ['Link', 'Data', 'Model', 'Training'];

/** Commander keeps its value under the option's key. Defaults are left to the jobs, which must know what was given. */
export class Flag extends CommanderOption {
  /** Each value that the command line gave it, as typed. */
  readonly typed: string[] = [];

  constructor(
    private readonly key: string,
    readonly declared: Option,
    /** For one of Fedlearner's names, the key of the option that it stands for. */
    readonly aliasOf?: string,
  ) {
    const { type, help, group, env, isRare } = declared;
    const defaultValue = type.placeholder && (declared.default as string | number | undefined);
    const description = [help, defaultValue !== undefined && `default: ${defaultValue}`].filter(Boolean).join('; ');
    const value = type.isOptional ? ` [${type.placeholder}]` : ` <${type.placeholder}>`;
    super(flagFor(key, declared) + (type.placeholder ? value : ''), description);
    this.hideHelp(isRare ?? false);
    if (group) this.helpGroup(`${group}:`);
    // Templates turn an unset variable into an empty one. An empty secret is still refused, not replaced by the default.
    if (env && (process.env[env] !== '' || key === 'token')) this.env(env);
    if (type.choices) this.choices(type.choices);
    if (type.fromText) this.argParser((text, earlier) => this.read(text, earlier));
  }

  override attributeName(): string {
    return this.key;
  }

  private read(text: string, earlier: unknown): unknown {
    try {
      return this.declared.type.fromText?.(text, earlier);
    } catch (caught) {
      throw new InvalidArgumentError(messageOf(caught));
    }
  }
}

/** A flag for each option, with its negation and Fedlearner's name for it. */
export function flagsFor(table: OptionTable): Flag[] {
  const place = ([, { group = '' }]: [string, Option]): number => FIRST_GROUPS.indexOf(group) + 1 || Infinity;
  const entries = Object.entries(table).sort((one, other) => place(one) - place(other) || 0);
  const own = entries.flatMap(([key, declared]) => {
    const { negation: help, group, isRare, type } = declared;
    const negation = help && new Flag(key, { type: onByDefault, help, group, isRare: isRare || !type.placeholder });
    return [new Flag(key, declared), ...(negation ? [negation] : [])];
  });
  const aliases = entries.flatMap(([key, { alias, type }]) =>
    alias ? new Flag(alias, { type, help: flagOf(key), group: FEDLEARNER_NAMES, isRare: true }, key) : [],
  );
  const affirmations = entries.flatMap(([key, { affirmation: help }]) =>
    help ? new Flag(key, { type: yesOrNo, help, group: FEDLEARNER_NAMES, isRare: true }) : [],
  );
  return [...own, ...aliases, ...affirmations];
}

/** A warning for each flag that takes one value and was given several. It shows no value, which may be a secret. */
export function repeatedFlagWarnings({ options }: Command): string[] {
  return options
    .filter((flag) => flag instanceof Flag && !flag.declared.type.isRepeatable && new Set(flag.typed).size > 1)
    .map(({ long }) => `${long} was given more than once, with different values. The last one counts.`);
}
