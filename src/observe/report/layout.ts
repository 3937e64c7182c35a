// What every report is built from: the document, and its tiles, cards and tables.
import { markup, type Content, type Markup } from './markup.js';
import { STYLE } from './style.js';

export interface Report {
  title: string;
  headline: string;
  introduction: string;
  tiles: Content;
  warnings?: Content;
  cards: Content;
}

/** The page needs no network, and may run no script. */
export function documentOf({ title, headline, introduction, tiles, warnings, cards }: Report): Markup {
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<style>${STYLE}</style>
</head>
<body>
<header><p class="eyebrow">${title}</p>
<h1>${headline}</h1><p>${introduction}</p></header>
<div class="tiles">${tiles}</div>
${warnings}
<main>${cards}</main>
</body>
</html>
`;
}

export function tile(label: string, value: string, note: string): Markup {
  return markup`<div><span>${label}</span><b>${value}</b><span>${note}</span></div>`;
}

export function warning(subject: string, text: string): Markup {
  return markup`<p class="warning"><b>${subject}.</b> ${text}</p>`;
}

export function card(title: string, note: string, body: Content): Markup | undefined {
  return body ? markup`<section><h2>${title}</h2><p class="note">${note}</p>${body}</section>\n` : undefined;
}

/** The first cell of each row is its heading. */
export function table(rows: (Content[] | undefined | false)[], headings?: string[]): Markup {
  const head = headings && markup`<tr class="head"><td></td>${headings.map((text) => markup`<th>${text}</th>`)}</tr>`;
  const body = rows.map(
    (row) => row && markup`<tr><th>${row[0]}</th>${row.slice(1).map((cell) => markup`<td>${cell}</td>`)}</tr>`,
  );
  return markup`<table>${head}${body}</table>`;
}

/** A user's name for something, which unlike our own headings may be too long for a line. */
export function named(name: string): Markup {
  return markup`<span class="name" title="${name}">${name}</span>`;
}

/** A bar for a table's cell, between two shares of its width. */
export function gauge(look: 'training' | 'validation' | 'reference', to: number, from = 0): Markup {
  const [left, width] = [Math.min(from, to), Math.abs(to - from)].map((share) => 100 * share || 0);
  return markup`<span class="gauge"><i class="${look}" style="margin-left:${left}%;width:${width}%"></i></span>`;
}

export function capitalised(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
