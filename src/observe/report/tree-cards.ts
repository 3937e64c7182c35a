// The report's cards for trees: on the leader what each column is worth, and on the follower what it disclosed.
import { formatCount, printable } from '../../core/text.js';
import type { Summary } from '../../run/summary.js';
import { disclosureText, formatShare, partnerShare } from './findings.js';
import { card } from './layout.js';
import { type Content, markup, type Markup } from './markup.js';

const MAX_IMPORTANCE_ROWS = 100;

function meter(look: string, share: number): Markup {
  return markup`<td class="meter"><i class="${look}" style="width:${(100 * share).toFixed(1)}%"></i></td>`;
}

export function importanceCard({ importance }: Summary): Content {
  if (importance === undefined) return undefined;
  const largest = importance[0]?.share || 1;
  const rows = importance.slice(0, MAX_IMPORTANCE_ROWS).map(({ party, column, share }) => {
    const bar = meter(party === 'leader' ? 'training' : 'validation', share / largest);
    return markup`<tr><th>${printable(column, 60)}</th>${bar}<td>${(100 * share).toFixed(1)}%</td></tr>`;
  });
  const restCount = importance.length - rows.length;
  const rest = restCount > 0 && markup`<p class="note">summary.json lists ${formatCount(restCount)} more.</p>`;
  const key = markup`<p class="legend"><span><b class="key training"></b>This party's</span><span><b class="key validation"></b>The partner's</span></p>`;
  const note = `Each column's share of what the cuts gained. The partner's columns have ${formatShare(partnerShare(importance))}. A column that no tree cuts is not listed.`;
  return card('Importance', note, [markup`<table class="meters">${rows}</table>`, rest, key]);
}

export function disclosureCard(summary: Summary): Content {
  const { disclosure } = summary;
  if (disclosure === undefined) return undefined;
  const rows = disclosure.columns
    .toSorted((a, b) => b.share - a.share)
    .map(
      ({ column, alias, bins, cuts, share }) =>
        markup`<tr><th>${printable(column, 60)}</th><td>${alias}</td><td>${bins}</td><td>${cuts}</td>${meter('network', share)}<td>${formatShare(share)}</td></tr>`,
    );
  const head = markup`<tr class="head"><td></td><th>Alias</th><th>Bins</th><th>Cuts</th><th>Disclosed</th><td></td></tr>`;
  const note =
    "For each cut, the leader knows which side every row is on. The share is how much of the information in a column's bins that amounts to.";
  const body = markup`<table class="meters">${head}${rows}</table><p class="advice">${disclosureText(summary)}</p>`;
  return card('What this party disclosed', note, body);
}
