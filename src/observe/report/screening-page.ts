// The report of `screen`: the columns by their worth, and then each one's bins.
import { counted, formatCount, printable, quoted } from '../../core/text.js';
import type { ScreenedBin, ScreenedColumn, Screening } from '../../metrics/information-value.js';
import { formatScore, formatShare, MEASURE_LABELS, strengthOf } from './findings.js';
import { card, documentOf, gauge, named, table, tile, warning } from './layout.js';
import type { Content, Markup } from './markup.js';

const MAX_RANKED = 30;
const MAX_DRAWN = 500;
const EXPLANATIONS = {
  iv: 'Information value says how well a column alone tells the classes apart. Below 0.02 is useless, and above 0.3 strong.',
  'mean-iv': "Each class's information value against the rest, averaged by the classes' sizes.",
  r2: "The share of the labels' variance that the means of a column's bins explain.",
};

export function screeningPage(screening: Screening): Markup {
  const { measure, rows, columns } = screening;
  const label = MEASURE_LABELS[measure];
  const ofParty = (party: string): Content => {
    const own = columns.filter((column) => column.party === party);
    const best = own.length > 0 ? `the best has ${label} ${own[0].iv.toFixed(3)}` : 'only labels';
    return tile(`The ${party}'s columns`, formatCount(own.length), best);
  };
  const ranked = columns
    .slice(0, MAX_RANKED)
    .map(({ column, party, iv }) => [
      named(column),
      party,
      gauge(party === 'leader' ? 'training' : 'validation', iv / columns[0].iv),
      iv.toFixed(3),
    ]);
  const cut = columns.length > MAX_RANKED ? ` The best ${MAX_RANKED} of ${formatCount(columns.length)}.` : '';
  return documentOf({
    title: 'fedbridge screening report',
    headline: `The strongest column is the ${columns[0].party}'s ${printable(columns[0].column, 60)}`,
    introduction:
      'Each column was set against the labels on its own, with no training. Two strong columns may say the same thing.',
    tiles: [tile('Rows', formatCount(rows), 'shared, with a label'), ofParty('leader'), ofParty('follower')],
    warnings:
      columns.length > MAX_DRAWN && warning('Not drawn', `Only the best ${counted(MAX_DRAWN, 'column')} are below.`),
    cards: [
      card('Columns by worth', EXPLANATIONS[measure] + cut, table(ranked, ['Party', '', label])),
      columns.slice(0, MAX_DRAWN).map((column) => columnCard(screening, column)),
    ],
  });
}

/** With more than two classes, a bin is drawn by the class that it speaks for most. */
function columnCard(
  { measure, classes = [], mean = 0 }: Screening,
  { party, column, iv, bins }: ScreenedColumn,
): Content {
  const evidenceOf = ({ woe, mean: own = 0 }: ScreenedBin): number => (woe ? Math.max(...woe) : own - mean);
  const largest = Math.max(measure === 'r2' ? 0 : 1, ...bins.map((bin) => Math.abs(evidenceOf(bin))));
  const rows = bins.map((bin) => {
    const evidence = evidenceOf(bin);
    const bar = gauge(evidence > 0 ? 'reference' : 'validation', 0.5 + evidence / largest / 2, 0.5);
    const middle = {
      iv: () => `${(100 * (bin.mean ?? 0)).toFixed(1)}%`,
      'mean-iv': () => named(classes[bin.woe?.indexOf(evidence) ?? 0]),
      r2: () => formatScore(bin.mean),
    }[measure]();
    return [named(bin.label), formatShare(bin.share), middle, bar, bin.woe && evidence.toFixed(2)];
  });
  const [headings, drawn] = {
    iv: [['Positive', '', 'WoE'], `Weight of evidence for ${quoted(classes[0] ?? '')}, by bin.`] as const,
    'mean-iv': [['Class', '', 'WoE'], 'Weight of evidence for the class that each bin speaks for most.'] as const,
    r2: [['Mean', '', ''], 'The mean label by bin, against that of all rows.'] as const,
  }[measure];
  const note = `The ${party}'s. ${MEASURE_LABELS[measure]} ${iv.toFixed(3)}: ${strengthOf(measure, iv)}. ${drawn}`;
  return card(column, note, table(rows, ['Rows', ...headings]));
}
