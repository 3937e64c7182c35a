export type DecimalMark = '.' | ',';

const MAX_FLOAT32 = 3.4028235e38;
const MAX_EXACT_DIGITS = 15;
const POWERS_OF_TEN = Array.from({ length: MAX_EXACT_DIGITS + 1 }, (_, power) => Number(`1e${power}`));
const ZERO = 48;
const MINUS = 45;

const SPELLINGS = {
  '.': /^([+-]?)(\d*|[1-9]\d{0,2}(?:[, '’]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d*))?(e[+-]?\d+)?$/i,
  ',': /^([+-]?)(\d*|[1-9]\d{0,2}(?:[. '’]\d{3})+)(?:,(\d*))?(e[+-]?\d+)?$/i,
};
const SCIENTIFIC = /^-?\d+(?:\.\d+)?e[+-]?\d+$/i;
/** As pandas writes one: `3 days 04:00:00`, or `-1 days +23:00:00`. */
const DURATION = /^(-?\d{1,9}) days \+?(\d\d):(\d\d):(\d\d(?:\.\d+)?)$/;

/** The quick path: a minus, digits and a decimal mark, and nothing else. Otherwise NaN. */
export function parsePlainNumber(text: string, mark: DecimalMark): number {
  const markCode = mark.charCodeAt(0);
  const start = text.charCodeAt(0) === MINUS ? 1 : 0;
  let markAt = -1;
  let whole = 0;
  for (let i = start; i < text.length; i++) {
    const code = text.charCodeAt(i);
    if (code >= ZERO && code <= ZERO + 9) whole = whole * 10 + (code - ZERO);
    else if (code === markCode && markAt < 0) markAt = i;
    else return NaN;
  }
  const digitCount = text.length - start - (markAt < 0 ? 0 : 1);
  if (digitCount === 0) return NaN;
  if (digitCount > MAX_EXACT_DIGITS) return inRange(Number(mark === '.' ? text : text.replace(',', '.')));
  // Both operands are exact, so the quotient is the double that Number() would give.
  const size = markAt < 0 ? whole : whole / POWERS_OF_TEN[text.length - 1 - markAt];
  return start ? -size : size;
}

/** Trimmed text as a number, with thousands marks, an exponent or an accountant's minus. Otherwise NaN. */
export function parseNumber(text: string, mark: DecimalMark): number {
  const plain = parsePlainNumber(text, mark);
  if (!Number.isNaN(plain)) return plain;
  if (mark === '.' && SCIENTIFIC.test(text)) return inRange(Number(text));
  if (!/[\d０-９]/.test(text)) return NaN;
  const signed = text.normalize('NFKC').replace(/^\((.+)\)$|^(.+)-$|^[−–](.+)$/, '-$1$2$3');
  const match = SPELLINGS[mark].exec(signed);
  if (!match) return NaN;
  const [, sign, whole, fraction = '', exponent = ''] = match;
  return inRange(Number(`${sign}${whole.replace(/\D/g, '')}.${fraction}${exponent}`));
}

/** Whether the text may be a number such as `1.250`, whose point could mark thousands. */
export function mayHaveThousandsPoint(text: string): boolean {
  return text.includes('.') && /(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\d.])/.test(text);
}

/** NaN for what a model's float32 cannot hold. */
export function inRange(value: number): number {
  return Math.abs(value) <= MAX_FLOAT32 ? value : NaN;
}

/** Parts `$12`, `12%` or `12 kg` into the number's text and the unit, which is empty if there is none. */
export function splitUnit(text: string): { amount: string; unit: string } {
  const duration = DURATION.exec(text)?.slice(1).map(Number);
  if (duration) {
    const [days, hours, minutes, seconds] = duration;
    // Written with no decimal mark, so that it reads the same under either.
    return {
      amount: `${BigInt(Math.round((days + (hours * 3600 + minutes * 60 + seconds) / 86_400) * 1e15))}e-15`,
      unit: 'days',
    };
  }
  const before = /^([-(]?)(\p{Sc})\s?(.+)$/u.exec(text);
  if (before) return { amount: before[1] + before[3], unit: before[2] };
  const after = /^(.*\d)(?:\s?([\p{Sc}%])|\s([\p{L}°][\p{L}/²³]{0,9}))$/u.exec(text);
  return after ? { amount: after[1], unit: after[2] ?? after[3] } : { amount: text, unit: '' };
}

/**
 * The value as a table holds it. Rounding to float32 halves the memory, and makes a float32 file agree with its text.
 * Large values, such as times and integer keys, keep every digit. Adding 0 turns -0 into 0.
 */
export function stored(value: number): number {
  return (Math.abs(value) < 2 ** 24 ? Math.fround(value) : value) + 0;
}
