// Why each row of a batch got its score. The run's method gives the contributions, and this names and ranks them.
import type { Logger } from '../../core/logger.js';
import type { Tensors } from '../../core/tensor.js';
import { aliasOf } from '../../data/features/binning/tree-inputs.js';
import type { Target } from '../../data/features/target.js';
import type { Contributions, Explainer } from '../../methods/explainer.js';
import { interpret, outputWidth } from '../../metrics/scores.js';
import type { InferenceModel } from '../../onnx/inference-model.js';
import type { TrainedHalf } from '../../run/store/trained-half.js';
import { methodNamed } from '../train/options.js';

/** A contribution below this share of a row's largest is rounding, and no reason. */
const LEAST_SHARE = 1e-6;

export interface ReasonsOptions {
  /** In the order of their aliases, if the follower has shared them. */
  followerNames?: readonly string[];
  /** The names of another model's causes. They keep their places, so that both models' reasons can share a table. */
  after?: readonly string[];
  logger?: Logger;
}

/** What a follower tells the leader of its columns. By default it shares their names if it did so in training. */
export async function namesToShare(half: TrainedHalf, shareNames = half.sharesNames): Promise<string[] | undefined> {
  return shareNames ? (await methodNamed(half.method).explaining()).sharedNames(half) : undefined;
}

export class Reasons {
  /** What the leader calls each cause. */
  readonly names: string[];
  /** For each name, the explainer's causes that have it. Two of the follower's aliases may be one column. */
  private readonly causesOfName: number[][];

  private constructor(
    private readonly explainer: Explainer,
    private readonly target: Target,
    { followerNames = [], after = [] }: ReasonsOptions,
  ) {
    const shared = new Map(followerNames.map((name, feature) => [aliasOf(feature), name]));
    const own = new Set(explainer.causes.flatMap(({ party, name }) => (party === 'leader' ? [name] : [])));
    const all = explainer.causes.map(({ party, name: alias }) => {
      const name = party === 'leader' ? alias : (shared.get(alias) ?? alias);
      return party === 'follower' && own.has(name) ? `follower:${name}` : name;
    });
    this.names = [...new Set([...after, ...all])];
    this.causesOfName = this.names.map((name) => [...all.keys()].filter((cause) => all[cause] === name));
  }

  /** For the leader's half, and the model that was loaded from it. */
  static async open(half: TrainedHalf, model: InferenceModel, options: ReasonsOptions = {}): Promise<Reasons> {
    const explaining = await methodNamed(half.method).explaining();
    const explainer = await explaining.explainer(half, model, (message) => options.logger?.warn(message));
    return new Reasons(explainer, half.target as Target, options);
  }

  /**
   * `inputs` are the leader's own and the follower's tensors. The contributions, in the order of `names`, add up to the
   * log odds of the positive class, to the logit of the predicted class if there are more, or to the predicted amount.
   */
  async contributions(inputs: Tensors, logits: Float32Array): Promise<Contributions> {
    const { mean = 0, positiveWeight = 1 } = this.target;
    const { base, byCause } = await this.explainer.explain({ inputs, logits, factors: factorsOf(this.target, logits) });
    const byName = this.causesOfName.map(([first, ...others]) =>
      others.reduce(
        (sums, cause) => sums.map((sum, row) => sum + byCause[cause][row]),
        byCause[first] ?? new Float64Array(base.length),
      ),
    );
    const offset = mean - Math.log(positiveWeight);
    return { base: base.map((value) => value + offset), byCause: byName };
  }
}

function factorsOf(target: Target, logits: Float32Array): Float64Array[] {
  const width = outputWidth(target);
  const constant = (factor: number): Float64Array => new Float64Array(logits.length / width).fill(factor);
  if (width <= 2) return width === 1 ? [constant(target.scale ?? 1)] : [constant(-1), constant(1)];
  const { predicted } = interpret(target, logits);
  return Array.from({ length: width }, (_, logit) => predicted.map((best) => Number(best === logit)));
}

/** For each row, `count` positions in `byCause`, of the causes that raised its score most. It is -1 where too few did. */
export function mainCauses({ base, byCause }: Contributions, count: number): Int32Array {
  const causes = new Int32Array(base.length * count).fill(-1);
  const best = new Float64Array(count);
  for (let row = 0, start = 0; row < base.length; row++, start += count) {
    best.fill(0);
    let largest = 0;
    for (let cause = 0; cause < byCause.length; cause++) {
      const value = byCause[cause][row];
      largest = Math.max(largest, Math.abs(value));
      if (!(value > best[count - 1])) continue;
      let rank = count - 1;
      for (; rank > 0 && value > best[rank - 1]; rank--) {
        best[rank] = best[rank - 1];
        causes[start + rank] = causes[start + rank - 1];
      }
      best[rank] = value;
      causes[start + rank] = cause;
    }
    for (let rank = 0; rank < count; rank++) if (best[rank] < LEAST_SHARE * largest) causes[start + rank] = -1;
  }
  return causes;
}
