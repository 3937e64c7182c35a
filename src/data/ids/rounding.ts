// A spreadsheet takes a long id for a number. It keeps 15 digits of it, and saves a CSV file with as few as 6.
// Different people then have one id.

export const ROUNDING_ADVICE =
  'A spreadsheet rounds long numbers so. Export the file again from its source, with the ids as text.';

const EXPONENT_FORM = /^\d(?:[.,]\d+)?e\+(\d\d)$/i;
/** Spreadsheets write shorter numbers in full. An id such as 1e+05 is R's way to write 100000, and is exact. */
const LEAST_ROUNDED_EXPONENT = 11;
const LONG_NUMBER = /^\d{16,}$/;
const ZEROS_AFTER_15_DIGITS = /^\d{15}0+$/;
/** One long number in ten ends in a zero by chance. */
const LEAST_TELLING_COUNT = 5;

/** Such as 6.20102E+17. */
export function isRoundedNumber(text: string): boolean {
  return text[text.length - 3] === '+' && Number(EXPONENT_FORM.exec(text)?.[1]) >= LEAST_ROUNDED_EXPONENT;
}

export function mayBeRounded(text: string): boolean {
  return isRoundedNumber(text) || ZEROS_AFTER_15_DIGITS.test(text);
}

export interface RoundedIds {
  count: number;
  /** The first of them, and its line. */
  text: string;
  place: number;
}

/** Watches a file's ids for signs of rounding. */
export class RoundingDetector {
  private inExponentForm?: RoundedIds;
  private endingInZeros?: RoundedIds;
  private longCount = 0;

  add(text: string, place: number): void {
    if (isRoundedNumber(text)) (this.inExponentForm ??= { count: 0, text, place }).count++;
    if (text.length < 16 || !LONG_NUMBER.test(text)) return;
    this.longCount++;
    if (ZEROS_AFTER_15_DIGITS.test(text)) (this.endingInZeros ??= { count: 0, text, place }).count++;
  }

  get found(): RoundedIds | undefined {
    const zerosCount = this.endingInZeros?.count ?? 0;
    const isTelling = zerosCount >= LEAST_TELLING_COUNT && zerosCount >= 0.9 * this.longCount;
    return this.inExponentForm ?? (isTelling ? this.endingInZeros : undefined);
  }
}
