// Writes CSV that a spreadsheet opens safely: users' text stays text.

/** One line, with its line break. */
export function csvLine(cells: readonly (string | number | null)[]): string {
  return `${cells.map(cellOf).join()}\n`;
}

export function cellOf(value: string | number | null): string {
  if (typeof value !== 'string') return value === null ? '' : String(value);
  const text = wouldRunAsFormula(value) ? `'${value}` : value;
  // A spreadsheet may split at a semicolon or a tab too, and so find a formula in the middle of a cell.
  return /[",;\t\r\n]|^\s|\s$/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function wouldRunAsFormula(text: string): boolean {
  return /^[\t\r]|^[\s\p{Cc}]*[=+\-@＝＋－＠]/u.test(text) && !/^[+-](\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(text);
}
