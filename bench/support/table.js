// Prints figures beside their baselines and targets.
import assert from 'node:assert/strict';
import { median } from './rounds.js';

const COLUMN_WIDTHS = [44, 16, 16, 9, 8, 11];
const verdicts = [];

export const atMost = (limit) => ({ text: `<= ${limit}`, isMet: (value) => value <= limit });
export const atLeast = (limit) => ({ text: `>= ${limit}`, isMet: (value) => value >= limit });
export const under = (limit) => ({ text: `< ${limit}`, isMet: (value) => value < limit });
export const within = (limit) => ({ text: `+-${limit}`, isMet: (value) => Math.abs(value) <= limit });

function printCells(cells) {
  const padded = cells.map((cell, at) => cell[at === 0 ? 'padEnd' : 'padStart'](COLUMN_WIDTHS[at] ?? 8));
  console.log(padded.join('').trimEnd());
}

const amount = (value, unit) => `${value >= 1000 ? value.toFixed(0) : value.toPrecision(3)} ${unit}`.trim();

/** How far apart the rounds lie, as a share of their median. */
function spreadOf(values) {
  if (values.length < 2) return '';
  return `${((100 * (Math.max(...values) - Math.min(...values))) / Math.abs(median(values))).toFixed(0)}%`;
}

function printRow(cells, value, target, rounds) {
  assert(Number.isFinite(value), `${cells[0]} was not measured`);
  if (target) verdicts.push({ name: cells[0], isMet: target.isMet(value) });
  const verdict = target ? [target.text, target.isMet(value) ? 'met' : 'MISSED'] : [];
  printCells([...cells, spreadOf(rounds), ...verdict]);
}

export function printHeading(method, baselineName = '', comparison = baselineName && 'ratio') {
  console.log(`\n${method}`);
  printCells(['', 'fedbridge', baselineName, comparison, 'spread', 'target']);
}

/** `ours` and `baseline` are the results of the rounds. The target holds for the ratio of their medians. */
export function printRatio(name, unit, ours, baseline, target) {
  const ratio = median(ours) / median(baseline);
  printRow([name, amount(median(ours), unit), amount(median(baseline), unit), ratio.toFixed(3)], ratio, target, ours);
}

/** For scores: the target holds for the difference of the medians. */
export function printDifference(name, ours, baseline, target) {
  const difference = median(ours) - median(baseline);
  const cells = [median(ours), median(baseline), difference].map((value) => value.toFixed(4));
  printRow([name, ...cells], difference, target, ours);
}

export function printFigure(name, unit, ours, target) {
  printRow([name, amount(median(ours), unit), '', ''], median(ours), target, ours);
}

export function printTally() {
  if (verdicts.length === 0) return;
  const missed = verdicts.filter(({ isMet }) => !isMet);
  console.log(`\nMet ${verdicts.length - missed.length} of ${verdicts.length} targets.`);
  for (const { name } of missed) console.log(`  missed: ${name}`);
}
