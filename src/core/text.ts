/** Text from the peer or from a file, made safe for a terminal: no control characters, and bounded. */
export function printable(text: string, maxLength = 500): string {
  const shown = text.slice(0, maxLength).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, '?');
  return text.length > maxLength ? `${shown}...` : shown;
}

export function quoted(text: string): string {
  return `"${printable(text, 80)}"`;
}

export function formatCount(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ',');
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
