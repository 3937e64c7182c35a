// Counts what the follower's jobs disclose against their data sets' budgets, and writes it into the audit log.
import { join } from 'node:path';
import { flagOf } from '../../core/text.js';
import { TREE_OPTIONS } from '../../methods/trees/options.js';
import { withDefaults } from '../../options/option.js';
import { readStatus } from '../../run/control/control-client.js';
import type { SharedBudget } from '../../run/hosting.js';
import type { Dataset } from '../policy/policy.js';
import type { AuditLog } from '../records/audit-log.js';
import { Budget } from '../records/budget.js';
import type { BudgetLimits } from '../records/budget.js';
import type { JobRecord, Kind } from '../records/job.js';
import type { JobStore } from '../records/job-store.js';
import { Turns } from './turns.js';

const NEW_CUT = 'a new cut';
const SUMS_AND_CUTS = "which ids are shared, sums over each column's bins, and each row's side of the cuts";
/** What the leader may have learnt from an attempt, even one that was cut short. */
const DISCLOSED: Record<Kind | 'count', string> = {
  count: 'how many ids are shared',
  match: 'which ids are shared',
  screen: "which ids are shared, and sums over each column's bins",
  network: "which ids are shared, and the outputs of this party's network for each row",
  trees: SUMS_AND_CUTS,
  scorecard: SUMS_AND_CUTS,
  predict: "which ids are shared, and the outputs of this party's half of the model for each row",
};

const asksForSums = (kind: Kind): boolean => ['screen', 'trees', 'scorecard'].includes(kind);
const limitsOf = ({ options }: Dataset): BudgetLimits => withDefaults(TREE_OPTIONS, options.train);

export class Disclosures {
  /** By data set. */
  private readonly budgets = new Map<string, Promise<Budget>>();
  private readonly turns = new Turns();

  constructor(private readonly dependencies: { store: JobStore; audit: AuditLog }) {}

  /** Why a new job may not start, if its data set has nothing left for it. */
  async refusalOf(job: Pick<JobRecord, 'dataset' | 'request'>, dataset: Dataset): Promise<string | undefined> {
    const { maxQueries } = limitsOf(dataset);
    if (!asksForSums(job.request.kind) || maxQueries === 0) return undefined;
    if ((await this.budgetOf(job.dataset)).queries < maxQueries) return undefined;
    return `Earlier jobs have spent the follower's ${flagOf('maxQueries')} for this data set.`;
  }

  /** What a job that is about to start must ask before each disclosure. */
  async begin(job: JobRecord, dataset: Dataset): Promise<SharedBudget | undefined> {
    const { store, audit } = this.dependencies;
    const { kind } = job.request;
    if (!asksForSums(kind)) return undefined;
    const [budget, limits] = [await this.budgetOf(job.dataset), limitsOf(dataset)];
    // A run is told once what is left, so that it can end in good order. It could not resume with another figure.
    if (kind !== 'screen' && limits.maxQueries > 0 && job.options.maxQueries === undefined)
      await store.update(job, { options: { maxQueries: Math.max(1, limits.maxQueries - budget.queries) } });
    return {
      fixBins: (own) => this.turns.take(() => budget.fixBins(own, limits)),
      admitQueries: (queries, firstQuery) =>
        this.turns.take(() => budget.admitQueries(job.id, firstQuery ?? budget.queriesOf(job.id), queries, limits)),
      admitCut: (column, cut) =>
        this.turns.take(async () => {
          const admission = await budget.admitCut(column, cut, limits);
          if (admission === 'new') await audit.record('disclosure', job, { what: NEW_CUT, column, cut });
          return admission === 'refused' ? budget.cutsOf(column) : undefined;
        }),
    };
  }

  /**
   * A prediction discloses each row's side of the model's cuts. If the model is from another data set, and this one sets
   * its own limit, all the cuts of that data set count here too. Resolves to the reason if they do not fit.
   */
  async admitModel(job: JobRecord, dataset: Dataset, earlier: JobRecord): Promise<string | undefined> {
    const bringsCuts = job.request.kind === 'predict' && asksForSums(earlier.request.kind);
    if (!bringsCuts || earlier.dataset === job.dataset || !dataset.options.train.maxCuts) return undefined;
    const [budget, ofModel] = [await this.budgetOf(job.dataset), await this.budgetOf(earlier.dataset)];
    const added = await this.turns.take(() => budget.admitCutsOf(ofModel, limitsOf(dataset)));
    for (const cut of added ?? []) await this.dependencies.audit.record('disclosure', job, { what: NEW_CUT, ...cut });
    if (added) return undefined;
    return `The cuts of the model's data set would pass the follower's ${flagOf('maxCuts')} for this one.`;
  }

  async sumUp(job: JobRecord, counts: Record<string, number>): Promise<void> {
    const { store, audit } = this.dependencies;
    const { kind, countOnly } = job.request;
    const status = await readStatus(store.outputOf(job.id)).catch(() => undefined);
    await audit.record('disclosure', job, {
      what: DISCLOSED[kind === 'match' && countOnly ? 'count' : kind],
      attempt: job.starts,
      ...counts,
      steps: status?.step || undefined,
      queries: asksForSums(kind) ? (await this.budgetOf(job.dataset)).queriesOf(job.id) : undefined,
      bytesSent: status?.link?.bytesSent,
    });
  }

  private budgetOf(dataset: string): Promise<Budget> {
    const open = async (): Promise<Budget> =>
      Budget.open(join(await this.dependencies.store.datasetDirectory(dataset), 'budget.jsonl'));
    const budget = this.budgets.get(dataset) ?? open();
    this.budgets.set(dataset, budget);
    return budget;
  }
}
