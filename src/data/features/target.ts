// Decides from the labels whether the task has classes or amounts, and turns labels into the numbers that a loss takes.
import { z } from 'zod';
import type { Logger } from '../../core/logger.js';
import { counted, flagOf, formatCount, quoted } from '../../core/text.js';
import { compareText } from '../read/cells.js';
import { dataError, listNames, locate } from '../read/faults.js';
import { labelKey } from '../table/labels.js';
import { MAX_CLASSES } from '../read/limits.js';
import { Moments } from './field-stats.js';
import { parseNumber, stored } from '../table/values/numbers.js';
import { parseStored } from './stored-json.js';
import type { Labels, Table } from '../table/table.js';

const MAX_INTEGER_CLASSES = 20;
/** A class with at most this share of a usual class's rows is a stray. */
const STRAY_SHARE = 0.05;
/** Amounts whose deviation is below this share of their mean would be blurred by rounding to float32. */
const NARROW_SPREAD = 1e-4;

export interface TargetOptions {
  loss: 'auto' | 'bce' | 'ce' | 'mse';
  positiveLabel?: string;
  /** The weight that the loss gives to positive rows, if the scores are to be corrected for it. */
  positiveWeight?: number;
  /** Whether a regression's labels are standardised. */
  scale: boolean;
  /** The task of the run that this one starts from. Its classes, their order and its scale are kept. */
  known?: Target;
}

/** How labels become the numbers that the loss takes. */
export interface Target {
  loss: 'bce' | 'ce' | 'mse';
  /** Spelt as in the file, and sorted. With two classes, the positive one is last. */
  classes?: string[];
  /** The key that matches a label to each class, so that `1`, `1.0` and `01` are one class. */
  classKeys?: string[];
  /** Training multiplied the odds of the positive class by this, and scoring divides them by it. */
  positiveWeight?: number;
  /** A regression's label is `mean + scale * output`. */
  mean?: number;
  scale?: number;
}

interface LabelClass {
  key: string;
  value: number;
  spellingCounts: Map<string, number>;
}

/** Learns the kind of task from the labels. `finish` may be called early, to check them, and again after `fitScale`. */
export class TargetFitter {
  /** Holds at most one class more than the limit, which is enough to know that the limit was passed. */
  private readonly classes = new Map<string, LabelClass>();
  private readonly moments = new Moments();
  private numberCount = 0;
  private wordCount = 0;
  /** The first label that is no number, with its place. */
  private firstWord: string | undefined;
  private subject = 'The label column';
  private isFromRecords = false;

  constructor(private readonly options: TargetOptions) {}

  /** Counts the labels in these rows, by default all. */
  add(table: Table, rows?: Int32Array): void {
    const { column, codes, texts, numbers } = labelsOf(table);
    this.subject = `${table.path}: the label column ${quoted(column)}`;
    this.isFromRecords = table.format === 'tfrecord';
    const counts = new Int32Array(texts.length);
    for (let i = 0; i < (rows ?? codes).length; i++) {
      const row = rows ? rows[i] : i;
      const code = codes[row];
      if (code < 0) continue;
      counts[code]++;
      if (Number.isNaN(numbers[code])) {
        this.wordCount++;
        this.firstWord ??= `${locate(table, table.places[row], column)}: the label ${quoted(texts[code])}`;
      } else this.numberCount++;
    }
    counts.forEach((count, code) => count > 0 && this.addSpelling(texts[code], numbers[code], count));
  }

  private addSpelling(text: string, value: number, count: number): void {
    if (this.classes.size > MAX_CLASSES) return;
    const key = labelKey(text, value);
    const found = this.classes.get(key) ?? { key, value, spellingCounts: new Map<string, number>() };
    found.spellingCounts.set(text, (found.spellingCounts.get(text) ?? 0) + count);
    this.classes.set(key, found);
  }

  /** Takes a regression's mean and scale from one block's training rows. It has no effect on classes. */
  fitScale(table: Table, trainRows: Int32Array): void {
    const { codes, numbers } = labelsOf(table);
    for (const row of trainRows) {
      if (codes[row] >= 0 && !Number.isNaN(numbers[codes[row]])) this.moments.add(numbers[codes[row]]);
    }
  }

  finish(): Target {
    if (this.classes.size === 0) throw dataError(`${this.subject} is empty. Check ${flagOf('labelColumn')}.`);
    if (this.options.known) return this.checkedAgainst(this.options.known);
    const loss = this.options.loss === 'auto' ? this.chooseLoss() : this.options.loss;
    if (loss === 'mse') return this.regression();
    const classes = this.withPositiveLast(this.sortedClasses(loss));
    const { positiveWeight } = this.options;
    const names = { classes: classes.map(usualSpelling), classKeys: classes.map(({ key }) => key) };
    return { loss, ...names, ...(loss === 'bce' && positiveWeight !== undefined && { positiveWeight }) };
  }

  /** Warns of labels so rare that they are likely to be slips, such as one `yse` beside `yes` and `no`. */
  warnOfStrayLabels(logger: Logger): void {
    const { loss } = this.finish();
    const all = [...this.classes.values()].map((found) => ({ name: usualSpelling(found), count: rowCountOf(found) }));
    if (all.length < 3) return;
    all.sort((a, b) => b.count - a.count || compareText(a.name, b.name));
    const total = this.numberCount + this.wordCount;
    // Each of many classes is rare, so a class is compared with the second largest and with the average.
    const usual = Math.min(all[1].count, total / all.length);
    const strays = all.filter(({ count }) => count <= STRAY_SHARE * usual || (count <= 2 && usual >= 10 * count));
    const strayCount = strays.reduce((sum, { count }) => sum + count, 0);
    const isOtherwiseBinary = strays.length === all.length - 2;
    if (strays.length === 0 || (loss === 'mse' && !isOtherwiseBinary)) return;
    const task = loss === 'mse' ? 'a regression' : `${formatCount(all.length)}-class`;
    const effect = isOtherwiseBinary ? `${task}, where it would have two classes` : task;
    logger.warn(
      `${this.subject} has ${listNames(
        strays.map(({ name }) => name),
        5,
      )} in only ${counted(strayCount, 'row')}, ` + `which makes the task ${effect}. If that is a slip, correct it.`,
    );
  }

  private checkedAgainst({ classes, classKeys, loss, mean, scale }: Target): Target {
    const { positiveLabel, positiveWeight } = this.options;
    const run = `the run in ${flagOf('initFrom')}`;
    if (![loss, 'auto'].includes(this.options.loss))
      throw dataError(`The loss of ${run} is ${loss}. Leave out ${flagOf('loss')}.`);
    if (!classKeys) return { ...this.regression(), mean, scale };
    const strange = [...this.classes.values()].find(({ key }) => !classKeys.includes(key));
    if (strange) {
      throw dataError(
        `${this.subject} has the label ${quoted(usualSpelling(strange))}, which ${run} does not know. Correct it, or train afresh.`,
      );
    }
    if (positiveLabel !== undefined && (classKeys.length > 2 || keyOfText(positiveLabel) !== classKeys[1])) {
      const known =
        classKeys.length > 2 ? 'there is no positive label' : `the positive label is ${quoted(classes?.[1] ?? '')}`;
      throw dataError(`In ${run}, ${known}. Leave out ${flagOf('positiveLabel')}.`);
    }
    return { loss, classes, classKeys, ...(loss === 'bce' && positiveWeight !== undefined && { positiveWeight }) };
  }

  private chooseLoss(): Target['loss'] {
    const { size } = this.classes;
    if (size <= 2) return 'bce';
    if (this.firstWord && this.numberCount >= this.wordCount) {
      throw dataError(
        `${this.firstWord} is not a number, as most are. Correct it, or give ${flagOf('loss')} ce if it is a class.`,
      );
    }
    const areFewIntegers =
      size <= MAX_INTEGER_CLASSES && [...this.classes.values()].every(({ value }) => Number.isInteger(value));
    return this.firstWord || areFewIntegers ? 'ce' : 'mse';
  }

  private regression(): Target {
    if (this.firstWord) {
      throw dataError(
        `${this.firstWord} is not a number, which ${flagOf('loss')} mse needs. Correct it, or give ${flagOf('loss')} auto.`,
      );
    }
    if (this.options.positiveLabel !== undefined) {
      throw dataError(`${this.subject} holds amounts, not two classes. Leave out ${flagOf('positiveLabel')}.`);
    }
    return this.options.scale ? { loss: 'mse', mean: this.moments.mean, scale: this.moments.scale } : { loss: 'mse' };
  }

  private sortedClasses(loss: 'bce' | 'ce'): LabelClass[] {
    const classes = [...this.classes.values()].sort((a, b) =>
      this.firstWord ? compareText(a.key, b.key) : a.value - b.value,
    );
    const names = listNames(classes.map(usualSpelling), 5);
    if (classes.length === 1) {
      // Records carry 0 and 1 as targets rather than as names, and a block may well hold only one of them.
      if (this.isFromRecords && this.options.loss === 'bce' && ['0', '1'].includes(classes[0].key)) {
        return [0, 1].map((value) => ({ key: `${value}`, value, spellingCounts: new Map([[`${value}`, 1]]) }));
      }
      throw dataError(
        `${this.subject} holds only ${names}, and training needs two classes or more. Check ${flagOf('labelColumn')}.`,
      );
    }
    if (classes.length > MAX_CLASSES) {
      throw dataError(
        `${this.subject} has more than ${formatCount(MAX_CLASSES)} classes, which is the limit. ` +
          `Check ${flagOf('labelColumn')}, or give ${flagOf('loss')} mse for amounts.`,
      );
    }
    if (loss === 'bce' && classes.length > 2) {
      throw dataError(
        `${this.subject} has ${classes.length} classes (${names}), but ${flagOf('loss')} bce needs two. Give ${flagOf('loss')} auto.`,
      );
    }
    return classes;
  }

  private withPositiveLast(classes: LabelClass[]): LabelClass[] {
    const { positiveLabel } = this.options;
    if (positiveLabel === undefined) return classes;
    if (classes.length > 2) {
      throw dataError(
        `${this.subject} has ${counted(classes.length, 'class', 'classes')}, not two. Leave out ${flagOf('positiveLabel')}.`,
      );
    }
    const text = positiveLabel.trim();
    const key = keyOfText(text);
    const position = classes.findIndex((found) => found.key === key || found.spellingCounts.has(text));
    if (position >= 0) return [classes[1 - position], classes[position]];
    const names = listNames(classes.map(usualSpelling));
    throw dataError(`${this.subject} has no label ${quoted(text)}. Give ${flagOf('positiveLabel')} one of ${names}.`);
  }
}

function keyOfText(label: string): string {
  return labelKey(label.trim(), stored(parseNumber(label.trim(), '.')));
}

function rowCountOf({ spellingCounts }: LabelClass): number {
  return [...spellingCounts.values()].reduce((sum, count) => sum + count, 0);
}

/** The most common spelling. Ties go by the text, so that the order of the rows does not matter. */
function usualSpelling({ spellingCounts }: LabelClass): string {
  return [...spellingCounts].sort(([a, aCount], [b, bCount]) => bCount - aCount || compareText(a, b))[0][0];
}

function labelsOf({ labels, path }: Table): Labels {
  if (!labels) throw dataError(`${path} has no label column. Name it with ${flagOf('labelColumn')}.`);
  return labels;
}

/** Each row's class index or scaled value; NaN for a row with no label, or with one that training never saw. */
export function encodeLabels(target: Target, table: Table, rows: Int32Array): Float32Array {
  const encoded = new Float32Array(rows.length).fill(NaN);
  if (!table.labels) return encoded;
  const { codes, texts, unrounded } = table.labels;
  const { classKeys, mean = 0, scale = 1 } = target;
  // Rounded labels are the same in every format of file, but amounts such as 2460000.25 differ only in their last digits.
  const numbers = scale < NARROW_SPREAD * Math.abs(mean) ? unrounded : table.labels.numbers;
  const indexOfKey = new Map(classKeys?.map((key, index) => [key, index]));
  const valueOfCode = numbers.map((value, code) =>
    classKeys ? (indexOfKey.get(labelKey(texts[code], value)) ?? NaN) : (value - mean) / scale,
  );
  rows.forEach((row, i) => {
    if (codes[row] >= 0) encoded[i] = valueOfCode[codes[row]];
  });
  return encoded;
}

const classNames = z.array(z.string()).min(2);
const storedTarget = z.discriminatedUnion('loss', [
  z.object({ loss: z.literal('mse'), mean: z.number().optional(), scale: z.number().positive().optional() }),
  z
    .object({
      loss: z.enum(['bce', 'ce']),
      classes: classNames,
      classKeys: classNames,
      positiveWeight: z.number().positive().optional(),
    })
    .refine(({ classes, classKeys }) => classes.length === classKeys.length, 'each class needs a key'),
]);

export function parseTarget(json: unknown, path: string): Target {
  return parseStored(json, path, storedTarget);
}
