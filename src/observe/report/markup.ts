import { printable } from '../../core/text.js';

const MAX_TEXT_LENGTH = 400;

/** HTML that is safe to write. Only `markup` makes it, so text cannot reach the page unescaped. */
class Markup {
  constructor(readonly source: string) {}
}
export type { Markup };

export type Content = Markup | string | number | undefined | false | Content[];

export function markup(parts: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(parts.map((part, index) => part + sourceOf(values[index])).join(''));
}

function sourceOf(content: Content): string {
  if (content === undefined || content === false) return '';
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(sourceOf).join('');
  // Numbers are coordinates, for which more digits would only make the file larger.
  if (typeof content === 'number') return String(Number(content.toFixed(2)));
  return printable(content, MAX_TEXT_LENGTH).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}
