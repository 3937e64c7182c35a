// The ids of a table's rows. The list holds each id's key, which is what the parties compare (id-format.ts), in packed
// bytes (packed-ids.ts). The file's own spelling is kept beside it, for what this party writes out.
import { type IdFormat, joinColumns, splitColumns } from './id-format.js';
import { PackedIds } from './packed-ids.js';

export class RowIds extends PackedIds {
  /** Empty for an id that is spelt as its key. It ends at the last id that is not. */
  private readonly spellings = new PackedIds();

  constructor(
    /** The names of the id columns, as the file has them. */
    readonly columns: readonly string[],
    readonly format: IdFormat,
  ) {
    super();
  }

  pushSpelt(key: string, texts: readonly string[]): void {
    const spelling = joinColumns(texts);
    if (spelling !== key) {
      while (this.spellings.length < this.length) this.spellings.push('');
      this.spellings.push(spelling);
    }
    this.push(key);
  }

  /** The text of each id column in the file. */
  spelling(row: number): string[] {
    const spelling = row < this.spellings.length ? this.spellings.at(row) : '';
    return splitColumns(spelling || this.at(row), this.columns.length);
  }
}
