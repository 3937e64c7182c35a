// An option is declared once, with `option()`, in a table keyed by its name in the library. A command's schema is such
// a table. The flag, the help, the config key, the TypeScript type and the checks all follow from the declaration, and
// so do the leader's schedule and the test of whether a run may resume.
import { invalidArgument } from '../core/errors.js';
import type { Role } from '../core/role.js';
import { flagOf, printable } from '../core/text.js';
import type { ValueType } from './values.js';

export interface Traits<Value> {
  /** The help states it. */
  default?: Value;
  /** Only this party may give it. */
  role?: Role;
  /**
   * Left out, each party has its own value.
   * - `leader`: the leader's value holds for both parties, and the follower may only repeat it.
   * - `leader by default`: the same, unless the follower gives one for itself.
   * - `both`: both parties must give the same value, or neither starts.
   */
  setBy?: 'leader' | 'leader by default' | 'both';
  /**
   * Whether a resumed run may have another value. Left out, it is `fixed` if `setBy` is given, and otherwise `free`.
   * `content` fixes what a file holds, wherever it lies. `grows` marks the length of a run, which may only be raised.
   */
  resume?: 'free' | 'fixed' | 'content' | 'grows';
  /** The report lists it among the run's settings, as it does all that the leader sets. */
  isReported?: boolean;
  /** Shown only by `--help-all`. */
  isRare?: boolean;
  /** The library does not take it. */
  isFlagOnly?: boolean;
  /** An environment variable that gives it. */
  env?: string;
  /** Fedlearner's name for it, which is a flag too. */
  alias?: string;
  /** The help of a second flag, `--no-NAME`, which sets it to false. */
  negation?: string;
  /** For a `--no-NAME` switch, the help of Fedlearner's `--NAME`, which takes true or false. */
  affirmation?: string;
}

export interface Option<Value = unknown> extends Traits<Value> {
  type: ValueType<Value>;
  help: string;
  /** Its heading in the help. */
  group?: string;
}

export type OptionTable = Record<string, Option>;

type ValueOf<Declared> = Declared extends Option<infer Value> ? Value : never;

/** A table's options as a caller gives them. */
export type Given<Table> = { [Name in keyof Table]?: ValueOf<Table[Name]> };

/** The same with the defaults filled in. */
export type Completed<Table> = Given<Table> & {
  [Name in keyof Table as Table[Name] extends { default: unknown } ? Name : never]: ValueOf<Table[Name]>;
};

export type Values = Record<string, unknown>;

export function option<Value>(
  type: ValueType<Value>,
  help: string,
  traits: NoInfer<Traits<Value> & { default: Value }>,
): Option<Value> & { default: Value };
export function option<Value>(type: ValueType<Value>, help: string, traits?: NoInfer<Traits<Value>>): Option<Value>;
export function option<Value>(type: ValueType<Value>, help: string, traits?: Traits<Value>): Option<Value> {
  return { type, help, ...traits };
}

/** Puts options under a heading of the help, and gives them traits in common. */
export function group<Table extends OptionTable>(heading: string, table: Table, traits?: Traits<never>): Table {
  const entries = Object.entries(table).map(([name, declared]) => [name, { group: heading, ...traits, ...declared }]);
  return Object.fromEntries(entries) as Table;
}

export function flagFor(name: string, declared: Option | undefined): string {
  return declared?.type.isNegated ? flagOf(name).replace('--', '--no-') : flagOf(name);
}

/** A value as its flag has it: `shuffle: false` is `--no-shuffle` being true. */
export function flagValue(declared: Option | undefined, value: unknown): unknown {
  return declared?.type.isNegated ? !value : value;
}

/** The values of the table's options that pass the test, without those that are not given. */
export function pick(table: OptionTable, values: object, test: (declared: Option) => unknown = () => true): Values {
  const isPicked = ([name, value]: [string, unknown]): unknown =>
    value !== undefined && Object.hasOwn(table, name) && test(table[name]);
  return Object.fromEntries(Object.entries(values).filter(isPicked));
}

export function withDefaults<Table extends OptionTable>(table: Table, given: object): Completed<Table> {
  const defaults = Object.fromEntries(Object.entries(table).map(([name, declared]) => [name, declared.default]));
  return { ...pick(table, defaults), ...pick(table, given) } as Completed<Table>;
}

/** What is wrong with the first value that does not fit its type, as a sentence without its full stop. */
export function faultIn(table: OptionTable, values: object): string | undefined {
  for (const [name, value] of Object.entries(pick(table, values))) {
    const { schema, needs } = table[name].type;
    if (schema.safeParse(value).success) continue;
    const shown = ['number', 'bigint'].includes(typeof value) ? String(value) : (JSON.stringify(value) ?? typeof value);
    return `${flagFor(name, table[name])} must be ${needs}, not ${printable(shown, 40)}`;
  }
  return undefined;
}

/** Refuses a value of the wrong type, and an option that belongs to the other party. */
export function checkOptions(table: OptionTable, options: { role: Role }): void {
  const fault = faultIn(table, options);
  if (fault) throw invalidArgument(`${fault}.`);
  for (const [name, value] of Object.entries(pick(table, options, ({ role }) => role && role !== options.role))) {
    if (value)
      throw invalidArgument(`${flagOf(name)} is for the ${table[name].role} alone. Leave it out, or check --role.`);
  }
}

/** The options that both parties must give alike, as they are typed, such as `--method trees`. Defaults go unsaid. */
export function termsOf(table: OptionTable, options: object): string[] {
  return Object.entries(pick(table, options, ({ setBy }) => setBy === 'both'))
    .filter(([name, value]) => value !== (table[name].default ?? false))
    .map(([name, value]) => (value === true ? flagOf(name) : `${flagOf(name)} ${String(value)}`))
    .sort();
}
