// Warnings of labels that can be trained on but are unlikely to be meant. They hold for every method, and stay with
// the party that draws them.
import type { Logger } from '../../core/logger.js';
import { counted, flagOf, quoted } from '../../core/text.js';
import { encodeLabels, type Target } from '../features/target.js';
import { fold } from '../read/cells.js';
import { listNames } from '../read/faults.js';
import type { Column, Schema, Table } from '../table/table.js';
import { LabelCopyFinder } from './label-copies.js';

const LABEL_NAME = /^(labels?|target|ground.?truth|y.?true)$/;
const EXAMPLE_COUNT = 5;

/** The one label that some rows have, as long as they have no other. */
class SoleLabel {
  count = 0;
  value = NaN;
  private isMixed = false;

  add(labels: Float32Array): void {
    for (const label of labels) {
      if (this.count++ === 0) this.value = label;
      else if (label !== this.value) this.isMixed = true;
    }
  }

  get exists(): boolean {
    return this.count > 0 && !this.isMixed;
  }
}

/** The leader's checks of the rows that it shares with the follower. Call `add` for each block, and then `warn`. */
export class LabelChecks {
  private readonly training = new SoleLabel();
  private readonly validation = new SoleLabel();
  private readonly copies: LabelCopyFinder;
  private readonly target: Target;

  /** Only the target's classes count, so a regression's need not have its scale yet. */
  constructor(schema: Schema, { loss, classes, classKeys }: Target) {
    this.target = { loss, classes, classKeys };
    this.copies = new LabelCopyFinder(schema, classes?.length);
  }

  /** The rows must have labels. */
  add(table: Table, trainRows: Int32Array, validRows: Int32Array = new Int32Array()): void {
    const [trainLabels, validLabels] = [trainRows, validRows].map((rows) => encodeLabels(this.target, table, rows));
    this.training.add(trainLabels);
    this.validation.add(validLabels);
    this.copies.add(table, trainRows, trainLabels);
  }

  warn(logger: Logger): void {
    const { training, validation } = this;
    const allHave = (rows: string, { value }: SoleLabel): string =>
      `Every ${rows} row has the label ${quoted(this.target.classes?.[value] ?? String(value))}`;
    if (training.exists) {
      const isAllShared = validation.count === 0 || (validation.exists && validation.value === training.value);
      logger.warn(
        `${allHave(isAllShared ? 'shared' : 'training', training)}, so the model can learn nothing, and its scores mean nothing. ` +
          "Check whether the follower's rows were chosen by the outcome.",
      );
    } else if (validation.exists) {
      logger.warn(
        `${allHave('validation', validation)}, so the validation scores say little, and may stop training at the wrong time. ` +
          `Give a larger ${flagOf('validFraction')}, or check ${flagOf('validColumn')}.`,
      );
    }
    for (const name of this.copies.find().slice(0, EXAMPLE_COUNT)) {
      logger.warn(
        `The column ${quoted(name)} gives the label away in nearly every row. ` +
          `If it copies the label, or is known only after it, give ${flagOf('exclude')} ${quoted(name)}.`,
      );
    }
  }
}

/** The follower has no labels to compare its columns with, so only a name can show that one of them is the label. */
export function warnOfLabelAmongFeatures(table: Table, logger: Logger, labelColumn?: string): void {
  table.schema.columns.forEach(({ name }, at) => {
    const key = fold(name);
    // A column `y` with many values is more likely a coordinate.
    const isTwoClassY = key === 'y' && distinctCountOf(table.columns[at]) <= 3;
    if (!LABEL_NAME.test(key) && key !== fold(labelColumn ?? '') && !isTwoClassY) return;
    logger.warn(
      `${table.path}: the column ${quoted(name)} is named like a label, and the follower uses it as a feature. ` +
        `If it is the label, give ${flagOf('exclude')} ${quoted(name)}.`,
    );
  });
}

/** Of the first rows, with a missing value counted as one. */
function distinctCountOf(column: Column): number {
  return new Set(('codes' in column ? column.codes : column.values).subarray(0, 1000)).size;
}

/** Counts the labels of scored rows that the metrics must leave out, because the run was not trained on them. */
export class UnknownLabels {
  private count = 0;
  private readonly examples = new Set<string>();

  constructor(private readonly target: Target) {}

  /** `encoded` is what `encodeLabels` gave for these rows. */
  add({ labels }: Table, rows: Int32Array, encoded: Float32Array): void {
    if (!labels) return;
    rows.forEach((row, at) => {
      if (labels.codes[row] < 0 || !Number.isNaN(encoded[at])) return;
      this.count++;
      if (this.examples.size < EXAMPLE_COUNT) this.examples.add(labels.texts[labels.codes[row]]);
    });
  }

  warn(logger: Logger): void {
    if (this.count === 0) return;
    const { classes } = this.target;
    const fault = classes
      ? `matches no class of the training run (${listNames(classes, EXAMPLE_COUNT)})`
      : 'is not a number';
    logger.warn(
      `The label of ${counted(this.count, 'scored row')} ${fault}, such as ${listNames([...this.examples])}. ` +
        'The metrics leave those rows out.',
    );
  }
}
