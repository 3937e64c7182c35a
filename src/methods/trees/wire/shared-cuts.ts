// Holds a run to the cuts that all jobs on the follower's data set may disclose together. A cut's number means something
// only within one run, so the shared budget knows each cut by the values that it sets apart.
import { deriveSeed } from '../../../core/random.js';
import type { Bins } from '../../../data/features/binning/bins.js';
import type { Feature } from '../../../data/features/binning/tree-inputs.js';
import { malformed } from '../../../protocol/messages.js';
import type { SharedBudget } from '../../../run/hosting.js';
import type { FeatureCut } from '../boosting/parties.js';
import { cutCountOf, ruleOf } from '../model/cuts.js';
import type { CutRefusal } from './messages.js';

export class SharedCuts {
  private readonly refusedFeatures = new Set<number>();

  constructor(
    private readonly budget: SharedBudget,
    private readonly data: { features: Feature[]; bins: Bins[] },
  ) {}

  /** Undefined if the cut may be disclosed, and it then counts as disclosed. */
  async refusalOf(cut: FeatureCut): Promise<CutRefusal | undefined> {
    const [feature, bins] = [this.data.features[cut.feature], this.data.bins[cut.feature]];
    const left = await this.budget.admitCut(feature.field, describeCut(feature, bins, cut.index));
    if (!left) return undefined;
    if (this.refusedFeatures.has(cut.feature)) throw malformed('cut');
    this.refusedFeatures.add(cut.feature);
    const all = Int32Array.from({ length: cutCountOf(bins) }, (_, index) => index);
    return { refused: cut, left: all.filter((index) => left.includes(describeCut(feature, bins, index))) };
  }
}

function describeCut({ encoding }: Feature, bins: Bins, index: number): string {
  if (encoding.method === 'position') {
    const named = encoding.vocabulary.slice(0, bins.edges.length);
    if (index < named.length) return `is ${JSON.stringify(named[index])}`;
    return `is none of ${named.length} categories (${deriveSeed(...named.toSorted()).toString('hex', 0, 8)})`;
  }
  const { above, atMost, isInverted } = ruleOf(0, bins, index);
  if (!isInverted) return `is above ${above}`;
  return atMost === undefined ? 'is missing' : `is above ${atMost}, or missing`;
}
