import { publicError } from '../../../core/errors.js';
import type { FedbridgeError } from '../../../core/errors.js';
import type { FloatTensor } from '../../../core/tensor.js';
import type { Table } from '../../../data/table/table.js';
import { encodeLabels } from '../../../data/features/target.js';
import type { Target } from '../../../data/features/target.js';
import { computeLoss } from '../../../metrics/loss.js';
import type { Loss } from '../../../metrics/loss.js';
import { addLabelNoise, flipLabels, flipProbability } from '../privacy/label-protection.js';
import { LeakMeter } from '../privacy/leak.js';
import { idsOf } from '../../../data/table/source.js';
import { asLogits } from '../../../metrics/scores.js';
import type { Labels } from './dataset.js';

export interface ObjectiveOptions {
  positiveWeight?: number;
  labelNoise?: number;
  labelEpsilon?: number;
}

export function needsSecret({ labelNoise, labelEpsilon }: ObjectiveOptions): boolean {
  return Boolean(labelNoise) || labelEpsilon !== undefined;
}

function diverged(what: string): FedbridgeError {
  return publicError(
    'DIVERGED',
    `${what} is NaN or infinite, so training has diverged. ` +
      'Start both parties again with --fresh and a lower --lr, or with --clip-norm; under --preprocess none, scale the data.',
  );
}

/** All that the leader does with its labels: the loss, the protections, and the measure of what still leaks. */
export class Objective {
  /** Only two classes have a leak score. */
  readonly leak?: LeakMeter;
  private readonly flipProbability: number;

  constructor(
    readonly target: Target,
    private readonly options: ObjectiveOptions,
    private readonly secret: Uint8Array = new Uint8Array(),
    private readonly labelsDigest?: string,
  ) {
    const classCount = target.classes?.length ?? 0;
    this.flipProbability = options.labelEpsilon === undefined ? 0 : flipProbability(options.labelEpsilon, classCount);
    if (classCount === 2) this.leak = new LeakMeter();
  }

  readonly readLabels = (table: Table, rows: Int32Array): Labels => {
    const actual = encodeLabels(this.target, table, rows);
    const epsilon = this.options.labelEpsilon;
    if (epsilon === undefined) return { actual, seen: actual };
    const ids = Array.from(rows, (row) => idsOf(table).at(row));
    const classCount = this.target.classes?.length ?? 0;
    const { secret, labelsDigest } = this;
    return { actual, seen: flipLabels(actual, ids, { secret, epsilon, classCount, labelsDigest }) };
  };

  /** `share` is these rows' fraction of the whole batch, so that the workers' losses and gradients add up to its mean. */
  loss(logits: FloatTensor, seenLabels: Float32Array, share = 1, weights?: Float32Array): Loss {
    const settings = { positiveWeight: this.options.positiveWeight, flipProbability: this.flipProbability, weights };
    const { loss, gradient } = computeLoss(this.target.loss, asLogits(this.target, logits.data), seenLabels, settings);
    if (!Number.isFinite(loss)) throw diverged('The loss');
    if (share !== 1) for (let at = 0; at < gradient.data.length; at++) gradient.data[at] *= share;
    return { loss: loss * share, gradient: { ...gradient, shape: logits.shape } };
  }

  /** The gradients as the follower may see them. */
  protect(gradients: FloatTensor[], activations: FloatTensor[], step: number): FloatTensor[] {
    const strength = this.options.labelNoise;
    return strength && gradients.length > 0
      ? addLabelNoise(gradients, { secret: this.secret, strength, step, activations })
      : gradients;
  }
}
