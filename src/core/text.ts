// Small helpers for text: making it safe to show, formatting numbers, and reading JSON and wildcards.

/** Text from the peer or from a file, made safe for a terminal: no control characters, and bounded. */
export function printable(text: string, maxLength = 500): string {
  const shown = text.slice(0, maxLength).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, '?');
  return text.length > maxLength ? `${shown}...` : shown;
}

export function quoted(text: string): string {
  return `"${printable(text, 80)}"`;
}

/** Not `Intl`, whose first use costs about 20 ms, since nearly every command logs a count. */
export function formatCount(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ',');
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${formatCount(count)} ${count === 1 ? one : many}`;
}

export function formatDuration(ms: number): string {
  return ms < 1000 ? `${Number(ms.toPrecision(3))} ms` : `${Number((ms / 1000).toFixed(1))} s`;
}

export function formatBytes(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

/**
 * How a message names an option to the user: `startTimeoutMs` is `--start-timeout`. The lower layers know their
 * options by key, and only this function knows how a key is spelt on the command line.
 */
export function flagOf(option: string): string {
  return `--${option.replace(/Ms$/, '').replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}

/** Undefined if it is not JSON. */
export function parseJson(bytes: Buffer | string): unknown {
  try {
    return JSON.parse(bytes.toString());
  } catch {
    return undefined;
  }
}

/**
 * A shell-style wildcard as a pattern for a whole name: `*` matches any text and `?` one character. With `hasSets`,
 * `[a-z]` and `[!a-z]` match one character too, and a range that runs backwards throws. Otherwise brackets are text.
 */
export function wildcardPattern(wildcard: string, { hasSets = false } = {}): RegExp {
  const pieces = hasSets ? /\[(!?)([^\]\\]+)\]|\*+|\W/g : /\*+|\W/g;
  const source = wildcard.replace(pieces, (piece, not: string, set: string) => {
    if (piece.startsWith('*')) return '.*';
    if (piece.length > 1) return `[${not ? '^' : ''}${set}]`;
    return piece === '?' ? '.' : `\\${piece}`;
  });
  return new RegExp(`^${source}$`, 's');
}

/** Writes each character that could steer a terminal as JSON would escape it. Tabs and line feeds stay. */
export function escapeControls(text: string): string {
  return text.replace(
    /[^\P{Cc}\t\n]|\p{Bidi_Control}/gu,
    (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Rows of cells as lines for a terminal, in columns. */
export function aligned(rows: string[][]): string[] {
  const shown = rows.map((row) => row.map((cell) => printable(cell)));
  const widths = shown[0].map((_, i) => shown.reduce((most, row) => Math.max(most, row[i].length), 0));
  return shown.map((row) =>
    row
      .map((cell, i) => cell.padEnd(widths[i]))
      .join('  ')
      .trimEnd(),
  );
}

/** A data file's path as a message names it. */
export function inputName(path: string): string {
  return path === '-' ? 'standard input' : path;
}
