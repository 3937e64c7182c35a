import { copyText } from '../../read/cells.js';

export interface Example {
  text: string;
  place: number;
}

/**
 * Counts the cells of a column that speak for each of two formats: a decimal point or a decimal comma, or dates with
 * the day first or the month first. A cell proves a format if only that format can parse it.
 */
export class FormatVotes {
  /** The cells that at least one of the two can read. */
  readCount = 0;
  unreadable?: Example;
  /** For each format, the first cell that only it can read, and how many there are. */
  readonly proofs: (Example | undefined)[] = [undefined, undefined];
  readonly proofCounts = [0, 0];
  /** A cell that they read differently; one with a comma if there is any, since that has no default reading. */
  disputed?: Example;

  add(first: number, second: number, text: string, place: number): void {
    if (Number.isNaN(first) && Number.isNaN(second)) {
      this.unreadable ??= { text: copyText(text), place };
      return;
    }
    this.readCount++;
    if (Number.isNaN(first) || Number.isNaN(second)) {
      const format = Number(Number.isNaN(first));
      this.proofs[format] ??= { text: copyText(text), place };
      this.proofCounts[format]++;
    } else if (first !== second && (!this.disputed || (text.includes(',') && !this.disputed.text.includes(',')))) {
      this.disputed = { text: copyText(text), place };
    }
  }

  /** The format that more cells prove. */
  get proven(): 0 | 1 | undefined {
    const [first, second] = this.proofCounts;
    if (first + second === 0) return undefined;
    return first >= second ? 0 : 1;
  }
}
