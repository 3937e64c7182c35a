// The ids of a table's rows. The list holds each id's key, which is what the parties compare (id-format.ts), in packed
// bytes (packed-ids.ts). The file's own spelling is kept beside it, for what this party writes out.
import { type IdFormat, InvalidId, joinColumns, splitColumns } from './id-format.js';
import { PackedIds } from './packed-ids.js';

/** An id as users write it: a text, or with several id columns a list of texts. */
export type WrittenId = string | string[];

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

  /** The key of an id that comes from elsewhere, such as a request. Undefined if the format cannot parse it. */
  keyOf(id: WrittenId): string | undefined {
    try {
      return this.format.keyOf([id].flat().map((text) => text.normalize()));
    } catch (caught) {
      if (caught instanceof InvalidId) return undefined;
      throw caught;
    }
  }

  written(row: number): WrittenId {
    return this.columns.length === 1 ? this.spelling(row)[0] : this.spelling(row);
  }

  /** The spellings of many rows, each with its columns joined as `joinColumns` does. */
  joinedSpellings(rows: Int32Array): string[] {
    return this.pick(rows).map((key, i) => this.ownSpelling(rows[i]) || key);
  }

  /** The text of each id column in the file. */
  spelling(row: number): string[] {
    return splitColumns(this.ownSpelling(row) || this.at(row), this.columns.length);
  }

  private ownSpelling(row: number): string {
    return row < this.spellings.length ? this.spellings.at(row) : '';
  }
}
