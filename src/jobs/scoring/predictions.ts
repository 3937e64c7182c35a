export interface Prediction {
  id: string;
  /** Null for an id that the follower lacks. */
  prediction: string | number | null;
  score: number | null;
}

/** The lines of the predictions file, each with its line break, starting with the header. */
export function* predictionLines(rows: Iterable<Prediction>): Iterable<string> {
  yield 'id,prediction,score\n';
  for (const { id, prediction, score } of rows) yield `${cellOf(id)},${cellOf(prediction)},${cellOf(score)}\n`;
}

function cellOf(value: string | number | null): string {
  if (typeof value !== 'string') return value === null ? '' : String(value);
  const text = wouldRunAsFormula(value) ? `'${value}` : value;
  // A spreadsheet may split at a semicolon or a tab too, and so find a formula in the middle of a cell.
  return /[",;\t\r\n]|^\s|\s$/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function wouldRunAsFormula(text: string): boolean {
  return /^[\t\r]|^[\s\p{Cc}]*[=+\-@＝＋－＠]/u.test(text) && !/^[+-](\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(text);
}
