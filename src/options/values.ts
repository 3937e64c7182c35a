// The types of value that an option may have. Each reads a flag's text, and checks what a program or the peer gives.
import * as z from 'zod';

export interface ValueType<Value> {
  /** @internal */
  schema: z.ZodType<Value>;
  /** Completes "must be ...". */
  needs: string;
  /** What the help shows for the value. A switch takes none. */
  placeholder?: string;
  choices?: readonly string[];
  /** Throws an Error whose message says what is wrong. `earlier` is what a repeated flag has collected so far. */
  fromText?(text: string, earlier?: Value): Value;
  isRepeatable?: boolean;
  /** The flag may stand alone, which means true. */
  isOptional?: boolean;
  /** A path in a config file is relative to that file. */
  isPath?: boolean;
  /** The switch is on by default, and its flag is `--no-NAME`. */
  isNegated?: boolean;
}

const BYTE_UNITS = { '': 1, b: 1, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30, kb: 1e3, mb: 1e6, gb: 1e9 };

function readNumber(text: string): number {
  if (text.trim() !== '' && Number.isFinite(Number(text))) return Number(text);
  throw new Error('It must be a number.');
}

function readList(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',').map((item) => item.trim())].filter((item) => item !== '');
}

export const onOff: ValueType<boolean> = { schema: z.boolean(), needs: 'true or false' };
export const onByDefault: ValueType<boolean> = { ...onOff, isNegated: true };

/** A switch as Fedlearner spells it: alone, or with a value. */
export const yesOrNo: ValueType<boolean> = {
  ...onOff,
  placeholder: 'bool',
  isOptional: true,
  fromText(text) {
    if (/^(true|t|yes|y|1)$/i.test(text)) return true;
    if (/^(false|f|no|n|0)$/i.test(text)) return false;
    throw new Error('It must be true or false.');
  },
};

export function text(placeholder: string): ValueType<string> {
  return { schema: z.string(), needs: 'text', placeholder };
}

export function path(placeholder: 'file' | 'dir' | 'path'): ValueType<string> {
  return { ...text(placeholder), needs: 'a path', isPath: true };
}

export function oneOf<const Choice extends string>(placeholder: string, choices: Choice[]): ValueType<Choice> {
  return { schema: z.enum(choices), needs: `one of ${choices.join(', ')}`, placeholder, choices };
}

export function whole(placeholder: string, least = 0, most?: number): ValueType<number> {
  return {
    schema: z
      .int()
      .min(least)
      .max(most ?? Number.MAX_SAFE_INTEGER),
    needs: `a whole number ${most === undefined ? `of at least ${least}` : `from ${least} to ${most}`}`,
    placeholder,
    fromText(text) {
      if (Number.isSafeInteger(readNumber(text)) && readNumber(text) >= 0) return readNumber(text);
      throw new Error('It must be a whole number, 0 or more.');
    },
  };
}

function number(needs: string, schema: z.ZodType<number>): (placeholder: string) => ValueType<number> {
  return (placeholder) => ({ schema, needs, placeholder, fromText: readNumber });
}

export const integer = number('an integer', z.int32());
export const positive = number('a number above 0', z.number().positive());
export const notNegative = number('a number of at least 0', z.number().nonnegative());
export const fraction = number('a number from 0 to below 1', z.number().min(0).lt(1));

/** Typed in seconds, and held in milliseconds. */
export const seconds: ValueType<number> = {
  ...positive('seconds'),
  fromText(text) {
    if (readNumber(text) > 0) return 1000 * readNumber(text);
    throw new Error('It must be a number of seconds above 0.');
  },
};

export const bytes: ValueType<number> = {
  ...positive('size'),
  fromText(text) {
    const [, amount, unit = ''] = /^(\d+(?:\.\d+)?(?:e\+?\d+)?) ?([a-z]*)$/.exec(text.toLowerCase()) ?? [];
    const size = Math.ceil(Number(amount) * BYTE_UNITS[unit as keyof typeof BYTE_UNITS]);
    if (size > 0) return size;
    throw new Error('It must be a size, such as 67108864 or 64MiB.');
  },
};

/** Items are separated by commas, and the flag may be repeated. */
export function list(placeholder: string): ValueType<string[]> {
  return { schema: z.array(z.string()), needs: 'a list of texts', placeholder, fromText: readList, isRepeatable: true };
}

/** Such as `128,64`. */
export function wholeList(placeholder: string, mostItems: number, most: number): ValueType<number[]> {
  return {
    schema: z.array(z.int().min(1).max(most)).min(1).max(mostItems),
    needs: `a list of 1 to ${mostItems} whole numbers from 1 to ${most}`,
    placeholder,
    isRepeatable: true,
    fromText: (text, earlier = []) => [...earlier, ...readList(text).map(readNumber)],
  };
}

/** Each use of the flag adds one item, which may hold commas. */
export function repeated(placeholder: string): ValueType<string[]> {
  return { ...list(placeholder), fromText: (text, earlier = []) => [...earlier, text] };
}

export const inputColumns: ValueType<Record<string, string[]>> = {
  schema: z.record(z.string(), z.array(z.string())),
  needs: 'an object with a list of columns for each input',
  placeholder: 'name=columns',
  isRepeatable: true,
  fromText(text, earlier = {}) {
    const [, name, columns] = /^([^=]+)=(.+)$/.exec(text) ?? [];
    if (!name || readList(columns).length === 0) throw new Error('It must be NAME=COLUMN,COLUMN,...');
    if (Object.hasOwn(earlier, name)) throw new Error(`The input ${name} has been mapped already.`);
    return { ...earlier, [name]: readList(columns) };
  },
};

const logLevels = z.enum(['debug', 'info', 'warn', 'error']);

/** Also takes Fedlearner's names for the levels. */
export const logLevel: ValueType<'debug' | 'info' | 'warn' | 'error'> = {
  schema: logLevels,
  needs: 'debug, info, warn or error',
  placeholder: 'level',
  fromText(text) {
    const name = text.toLowerCase();
    const { data } = logLevels.safeParse({ warning: 'warn', critical: 'error', fatal: 'error' }[name] ?? name);
    if (data) return data;
    throw new Error(`It must be ${logLevel.needs}.`);
  },
};
