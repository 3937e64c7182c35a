import { FedbridgeError } from '../../../core/errors.js';
import { flagOf, quoted } from '../../../core/text.js';

export const DATE_ORDERS = ['dmy', 'mdy', 'ymd'] as const;
export type DateOrder = (typeof DATE_ORDERS)[number];

const MONTHS = 'january february march april may june july august september october november december'.split(' ');
const ZONE = String.raw`(?: ?(?:z|utc|gmt))?(?: ?([+-])(\d\d)(?::?(\d\d))?)?`;
const TIME = new RegExp(String.raw`^(?:t|,? +)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?: ?([ap])m)?${ZONE}$`, 'i');
const YEAR_FIRST = /^(\d{4})([-/.])(\d\d?)\2(\d\d?)(.*)$/;
const YEAR_LAST = /^(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(.*)$/;
const DAY_THEN_NAME = /^(?:[a-z]{3,9},? )?(\d\d?)(?:st|nd|rd|th|\.)?[- /]?([a-z]{3,9})\.?[- /,]{0,2}(\d{4}|\d\d)(.*)$/i;
const NAME_THEN_DAY = /^(?:[a-z]{3,9},? )?([a-z]{3,9})\.?[- ](\d\d?)(?:st|nd|rd|th)?[-, ]{1,2}(\d{4})(.*)$/i;

/** The order of the fields in `dmy`, `DD/MM/YYYY`, `%d.%m.%Y` and the like. */
export function dateOrderOf(format: string): DateOrder {
  const letters = [
    ...new Set(
      format
        .toLowerCase()
        .match(/day|month|year|[dmy]/g)
        ?.map((field) => field[0]),
    ),
  ].join('');
  const order = DATE_ORDERS.find((known) => known === letters);
  if (order) return order;
  throw new FedbridgeError(
    'INVALID_ARGUMENT',
    `${flagOf('dateFormat')} ${quoted(format)} is not understood. Give DD/MM/YYYY, MM/DD/YYYY or YY/MM/DD.`,
  );
}

/** Seconds since 1970 in UTC, or NaN. With no order, a date is read only if the order makes no difference. */
export function parseDate(text: string, order: DateOrder | undefined): number {
  let match = YEAR_FIRST.exec(text);
  if (match) return secondsOf(match[1], Number(match[3]), match[4], match[5]);
  if ((match = YEAR_LAST.exec(text))) return parseYearLast(match, order);
  if ((match = DAY_THEN_NAME.exec(text))) return secondsOf(match[3], monthNamed(match[2]), match[1], match[4]);
  if ((match = NAME_THEN_DAY.exec(text))) return secondsOf(match[3], monthNamed(match[1]), match[2], match[4]);
  return NaN;
}

function parseYearLast([, first, separator, second, last, time]: string[], order: DateOrder | undefined): number {
  const isVersionNumber = separator === '.' && last.length === 2 && first.length + second.length < 4;
  if (isVersionNumber || (order === undefined && Number(first) !== Number(second))) return NaN;
  if (order === 'ymd') return secondsOf(first, Number(second), last, time);
  return order === 'mdy' ? secondsOf(last, Number(first), second, time) : secondsOf(last, Number(second), first, time);
}

function monthNamed(name: string): number {
  const start = name.toLowerCase();
  return MONTHS.findIndex((month) => month.startsWith(start)) + 1;
}

function secondsOf(yearText: string, month: number, dayText: string, time: string): number {
  let year = Number(yearText);
  if (yearText.length <= 2) year += year < 69 ? 2000 : 1900; // POSIX's rule for two digits.
  const day = Number(dayText);
  const date = new Date(0);
  const midnightMs = date.setUTCFullYear(year, month - 1, day);
  if (date.getUTCMonth() !== month - 1 || date.getUTCDate() !== day) return NaN;
  return (midnightMs + (time === '' ? 0 : timeOfDayMs(time))) / 1000;
}

function timeOfDayMs(time: string): number {
  const match = TIME.exec(time.replace(/\s/g, ' '));
  if (!match) return NaN;
  const [, hour, minute, second = '0', fraction = '', half, zoneSign, zoneHour = '0', zoneMinute = '0'] = match;
  if (Number(hour) > (half ? 12 : 24) || Number(minute) > 59 || Number(second) > 60) return NaN;
  const hours = half ? (Number(hour) % 12) + (half.toLowerCase() === 'p' ? 12 : 0) : Number(hour);
  const zoneMinutes = (Number(zoneHour) * 60 + Number(zoneMinute)) * (zoneSign === '-' ? -1 : 1);
  const seconds = (hours * 60 + Number(minute) - zoneMinutes) * 60 + Number(second);
  return seconds * 1000 + Number(fraction.slice(0, 3).padEnd(3, '0'));
}
