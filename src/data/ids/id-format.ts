// How ids are compared. A format turns each spelling of an id into one key, and the parties match the keys' bytes.
// Both must make the same key of the same id, so a change to a format is a change to the protocol.
import { createRequire } from 'node:module';
import { domainToASCII } from 'node:url';
import type * as PhoneNumbers from 'libphonenumber-js';
import { invalidArgument } from '../../core/errors.js';
import { flagOf, quoted } from '../../core/text.js';
import { isRoundedNumber, ROUNDING_ADVICE } from './rounding.js';

/** Gives the key of a text that is not empty, or nothing if the text is no such id. */
type Normalizer = (text: string) => string | undefined;

interface ColumnFormat {
  kind: string;
  normalize: Normalizer;
  /** What an id has to be, for messages. */
  expected?: string;
}

/** A text that its format cannot parse. The message says why, and the caller says where. */
export class InvalidId extends Error {
  constructor(
    /** Counted among the id columns. */
    readonly column: number,
    message: string,
  ) {
    super(message);
  }
}

const NOT_ASCII = /\P{ASCII}/u;
const NUMBER = /^([+-]?)(\d*)(?:\.(\d*))?(?:e([+-]?\d{1,2}))?$/i;
const EMAIL = /^([^\s@<>(),;:]+)@([^\s@<>(),;:]+)$/;

/** Going by way of upper case makes "ß" equal to "ss", and both lower-case sigmas equal. */
function foldCase(text: string): string {
  return NOT_ASCII.test(text) ? text.toLowerCase().toUpperCase().toLowerCase().normalize() : text.toLowerCase();
}

/** Works on the digits, so a number of any length stays exact. */
function normalizeNumber(text: string): string | undefined {
  if (/^[1-9]\d*$/.test(text)) return text;
  const [, sign, whole = '', fraction = '', exponent = '0'] = NUMBER.exec(text) ?? [];
  if (whole + fraction === '' || isRoundedNumber(text)) return undefined;
  const point = whole.length + Number(exponent);
  const digits = '0'.repeat(Math.max(0, -point)) + (whole + fraction).padEnd(point, '0');
  const before = digits.slice(0, Math.max(0, point)).replace(/^0+/, '') || '0';
  const after = /^\d*[1-9]/.exec(digits.slice(Math.max(0, point)))?.[0];
  const size = after ? `${before}.${after}` : before;
  return sign === '-' && size !== '0' ? `-${size}` : size;
}

/** Dots and "+tag" are kept, since only some providers ignore them. */
function normalizeEmail(text: string): string | undefined {
  const [, name, domain] = EMAIL.exec(text) ?? [];
  const host = domain && (NOT_ASCII.test(domain) ? domainToASCII(domain) : domain.toLowerCase());
  return host ? `${name.toLowerCase()}@${host}` : undefined;
}

function phoneFormat(country: string): ColumnFormat {
  // Loaded here, since few runs need its tables.
  const library = createRequire(import.meta.url)('libphonenumber-js') as typeof PhoneNumbers;
  if (!library.isSupportedCountry(country)) {
    throw invalidArgument(
      `${flagOf('idFormat')} names the country ${quoted(country)}. Give its ISO code, as in phone:GB or phone:US.`,
    );
  }
  const normalize: Normalizer = (text) => {
    // A column with gaps is often saved as decimals.
    const written = text.replace(/^(\d+)\.0$/, '$1');
    const phone = library.parsePhoneNumberFromString(written, { defaultCountry: country, extract: false });
    // Only the length is checked. Which ranges are in use changes too often for two parties to agree on it.
    if (!phone?.isPossible()) return undefined;
    return phone.ext ? `${phone.number};ext=${phone.ext}` : phone.number;
  };
  return {
    kind: 'phone',
    normalize,
    expected: `a phone number of ${country}, or one that starts with + and its country code`,
  };
}

function columnFormat(name: string): ColumnFormat {
  if (name.startsWith('phone:')) return phoneFormat(name.slice('phone:'.length).toUpperCase());
  if (name === 'exact') return { kind: name, normalize: (text) => text };
  if (name === 'caseless') return { kind: name, normalize: foldCase };
  if (name === 'number') return { kind: name, normalize: normalizeNumber, expected: 'a number such as 42 or 0042.0' };
  if (name === 'email') return { kind: name, normalize: normalizeEmail, expected: 'an email address' };
  throw invalidArgument(
    `${flagOf('idFormat')} must be exact, caseless, number, email or phone:COUNTRY, not ${quoted(name)}.`,
  );
}

/** One format for all of the id columns, or a list with one for each, such as `email,number`. */
export class IdFormat {
  private readonly formats: ColumnFormat[];

  constructor(readonly name = 'exact') {
    this.formats = name.split(',').map((part) => columnFormat(part.trim()));
  }

  /** What both parties must give alike. It leaves out a phone number's country. */
  get kind(): string {
    const kinds = this.formats.map(({ kind }) => kind);
    return new Set(kinds).size === 1 ? kinds[0] : kinds.join();
  }

  checkColumnCount(count: number): void {
    if (this.formats.length === 1 || this.formats.length === count) return;
    throw invalidArgument(
      `${flagOf('idFormat')} lists ${this.formats.length} formats, and ${flagOf('idColumn')} names ${count}. ` +
        'Give one format, or one for each column.',
    );
  }

  /** The key of the id that has these texts in its columns. It is empty if any of them is. Throws InvalidId. */
  keyOf(texts: readonly string[]): string {
    if (texts.length === 1) return texts[0] && this.normalize(texts[0], 0);
    return texts.includes('') ? '' : joinColumns(texts.map((text, column) => this.normalize(text, column)));
  }

  private normalize(text: string, column: number): string {
    const { normalize, expected } = this.formats[column % this.formats.length];
    const key = normalize(text);
    if (key !== undefined) return key;
    const fault = isRoundedNumber(text)
      ? `has lost digits. ${ROUNDING_ADVICE}`
      : `is not ${expected}. Correct it, or check ${flagOf('idFormat')}.`;
    throw new InvalidId(column, `the id ${quoted(text)} ${fault}`);
  }
}

/**
 * The texts of several columns as one. They are separated by NUL, and NUL and \x01 inside them are escaped. So two
 * different lists never give the same text, and the results sort by their first column, then by their second.
 */
export function joinColumns(texts: readonly string[]): string {
  if (texts.length === 1) return texts[0];
  return texts.map((text) => text.replaceAll('\x01', '\x01\x02').replaceAll('\0', '\x01\x01')).join('\0');
}

export function splitColumns(joined: string, columnCount: number): string[] {
  if (columnCount === 1) return [joined];
  // eslint-disable-next-line no-control-regex
  return joined.split('\0').map((text) => text.replace(/\x01(.)/g, (_, code) => (code === '\x01' ? '\0' : '\x01')));
}
