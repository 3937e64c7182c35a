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
