// Describes how ids are written, without showing any, so that two parties can see why theirs do not match.
import { Random } from '../../core/random.js';
import { flagOf, formatCount } from '../../core/text.js';
import type { PackedIds } from './packed-ids.js';

const MAX_DESCRIBED = 1_000_000;
const SAMPLE_SIZE = 32_768;
/** A kind of id is reported when the chance that none of it would match is below this. */
const MAX_CHANCE = 0.001;
const LEAST_REPORTED = 3;

const LEADING_ZEROS = /(^|\0)0\d/;
const DECIMAL_ZERO = /(^|\0)\d+\.0+($|\0)/;
const EXPONENT_FORM = /(^|\0)\d([.,]\d+)?e\+\d+($|\0)/i;
const PUNCTUATION = /[^\d\p{L}\s\0]/u;

const TRAITS: [RegExp, string][] = [
  [LEADING_ZEROS, 'with leading zeros'],
  [DECIMAL_ZERO, 'ending in .0'],
  [EXPONENT_FORM, 'in the exponent form to which spreadsheets round long numbers'],
];
const CHARACTERS: [RegExp, string][] = [
  [/\d/, 'digits'],
  [/\p{Ll}|\p{Lo}/u, 'lower-case letters'],
  [/\p{Lu}/u, 'upper-case letters'],
  [/\s/, 'spaces'],
  [PUNCTUATION, 'punctuation'],
];

/** The form of the ids, such as `4 characters long, made of digits, 120 with leading zeros`. */
export function describeIds(allIds: Pick<PackedIds, 'length' | 'slice'>): string {
  if (allIds.length === 0) return 'none';
  const ids = allIds.slice(0, MAX_DESCRIBED);
  const shortest = ids.reduce((least, id) => Math.min(least, id.length), Infinity);
  const longest = ids.reduce((most, id) => Math.max(most, id.length), 0);
  const length = shortest === longest ? String(longest) : `${shortest} to ${longest}`;
  const characters = CHARACTERS.filter(([pattern]) => ids.some((id) => pattern.test(id))).map(([, name]) => name);
  const traits = TRAITS.flatMap(([pattern, trait]) => {
    const count = ids.reduce((sum, id) => sum + Number(pattern.test(id)), 0);
    return count > 0 ? [`${formatCount(count)} ${trait}`] : [];
  });
  if (traits.length === 0 && characters.join() === 'digits') traits.push('none with leading zeros');
  const madeOf = characters.join(' and ') || 'nothing';
  const form = [`${length} character${longest === 1 ? '' : 's'} long`, `made of ${madeOf}`, ...traits].join(', ');
  return ids.length < allIds.length ? `${form} (of the first ${formatCount(ids.length)})` : form;
}

const giveFormat = (format: string): string => `give ${flagOf('idFormat')} ${format} on both sides`;
const WRITE_ALIKE = 'write them alike in both files';

/** Of two kinds that hold the same ids, the earlier is reported. */
const KINDS: [pattern: RegExp, name: string, remedy: string][] = [
  [LEADING_ZEROS, 'with leading zeros', giveFormat('number')],
  [DECIMAL_ZERO, 'that end in .0', giveFormat('number')],
  [EXPONENT_FORM, 'in exponent form', 'export them again as text, since a spreadsheet may have rounded them'],
  [/(^|\0)\+\d/, 'that start with +', giveFormat('phone:COUNTRY')],
  [/\p{Lu}/u, 'with capital letters', giveFormat('caseless')],
  [/\p{Ll}/u, 'with lower-case letters', giveFormat('caseless')],
  [/\s/, 'with spaces', WRITE_ALIKE],
  [/\P{ASCII}/u, 'with characters beyond ASCII', 'check the encoding of both files'],
  [PUNCTUATION, 'with punctuation', WRITE_ALIKE],
];

/** A warning for each kind of id of which none is among the `shared` rows, though many of the other ids are. */
export function unmatchedKinds(ids: PackedIds, shared: Int32Array): string[] {
  if (shared.length === 0 || shared.length === ids.length) return [];
  const random = new Random('id kinds');
  // A sample says which kinds are worth a pass over all of the ids.
  let sample =
    ids.length <= SAMPLE_SIZE ? [...ids] : Array.from({ length: SAMPLE_SIZE }, () => ids.at(random.below(ids.length)));
  return KINDS.flatMap(([pattern, name, remedy]) => {
    if (!sample.some((id) => pattern.test(id)) || shared.some((row) => pattern.test(ids.at(row)))) return [];
    let count = 0;
    for (const id of ids) count += Number(pattern.test(id));
    const rateOfOthers = shared.length / (ids.length - count);
    if (count < LEAST_REPORTED || (1 - rateOfOthers) ** count > MAX_CHANCE) return [];
    sample = sample.filter((id) => !pattern.test(id));
    return (
      `None of the ${formatCount(count)} ids ${name} is shared, though ${Math.ceil(100 * rateOfOthers)}% of the ` +
      `others are. If the peer writes them differently, ${remedy}.`
    );
  });
}
