// The follower's part: it answers queries and gives the bits of cuts, within its limits, and accounts for both.
import { join } from 'node:path';
import { csvLine } from '../../core/csv.js';
import { deriveSeed } from '../../core/random.js';
import { SumsFollower } from '../../crypto/lwe/sums-follower.js';
import { aliasOf, describeBins } from '../../data/features/binning/tree-inputs.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { withDefaults } from '../../options/option.js';
import { runDirectoryOf } from '../../options/training.js';
import { hear, malformed, tell } from '../../protocol/messages.js';
import { RUN_FILES } from '../../run/store/files.js';
import type { Disclosure } from '../../run/summary.js';
import { type Checkpoint, isFinished, keptEpoch, type Progress } from '../../run/training/progress.js';
import type { TrainedModel } from '../../run/training/summarize.js';
import type { Learner, Session } from '../method.js';
import type { FeatureCut } from './boosting/parties.js';
import { bitsOf, groupsOf } from './model/cuts.js';
import { bitsSpec, exportFollower } from './model/export.js';
import { scorecardGroups } from './model/scorecard.js';
import { TREE_OPTIONS } from './options.js';
import {
  announceSetUp,
  type BinnedData,
  binRows,
  EARLY_STOPPING,
  queriesByLevel,
  queriesPerRound,
  timedRound,
  type TreeRun,
} from './run.js';
import { Ledger } from './wire/ledger.js';
import { SharedCuts } from './wire/shared-cuts.js';
import type { CutRefusal } from './wire/messages.js';
import { answerWithBits, BIN_NAMES, maxValueFor, metered, OFFER, receiveKeptRounds, TASK } from './wire/messages.js';

interface FollowerState {
  /** Its cuts that the trees use, in the order of their first use. */
  cuts?: (FeatureCut & { round: number })[];
}

export class TreeFollower implements Learner<FollowerState> {
  private readonly limits;
  private loaded?: Promise<[BinnedData, Ledger]>;

  constructor(
    private readonly run: TreeRun,
    private readonly secret: Uint8Array = new Uint8Array(),
  ) {
    const { maxCuts, maxQueries, histogramNoise } = withDefaults(TREE_OPTIONS, run.party.options);
    this.limits = { maxCuts, maxQueries, noise: histogramNoise };
  }

  async train(session: Session, { value: progress }: Checkpoint<FollowerState>): Promise<void> {
    const { party, plan, schedule, isScorecard } = this.run;
    const { shareNames, threads } = party.options;
    const { recorder } = session;
    const sinceMs = performance.now();
    const exchange = metered(session.exchange, progress.bytes);
    const rowCount = plan.value.rows.train;
    const deviation = this.limits.noise * maxValueFor(rowCount, this.limits.noise);
    const [data, ledger] = await this.load();
    const { features, bins, columns } = data;
    const layouts = bins.map(({ kind, binCount, hasRest }) => ({ kind, binCount, hasRest }));
    await tell(exchange, OFFER, {
      ...this.limits,
      layouts,
      names: shareNames ? features.map(({ name }) => name) : undefined,
    });
    const { logitCount } = await hear(exchange, TASK);
    const roundsLeft = progress.epochs && progress.epochs - progress.epochsDone;
    const binned = bins.map(({ binCount }, feature) => ({ binCount, bins: columns[feature] }));
    const sums = await announceSetUp(this.run, { layouts, logitCount, roundsLeft, sinceMs }, () =>
      SumsFollower.open(exchange, binned, rowCount, { threads, onProgress: recorder.countSetUp }),
    );
    // A run with other rows, settings or start gets other noise, or the difference of two runs' replies would be exact.
    const { depth, lr, seed } = schedule;
    const settings = [depth, lr, seed, logitCount, deviation, ...(party.previous ? [party.previous.pairing] : [])];
    const noiseKey = deriveSeed('histogram noise', this.secret, ...settings, ...columns);
    const cuts = (progress.cuts ??= this.run.earlier?.cuts.map((cut) => ({ ...cut, round: 0 })) ?? []);
    const budget = party.options.hosting?.budget;
    const sharedCuts = budget && new SharedCuts(budget, data);
    const disclose = async (cut: FeatureCut): Promise<Uint8Array | CutRefusal> => {
      const refusal = await sharedCuts?.refusalOf(cut);
      if (refusal) return refusal;
      ledger.admitCut(cut);
      return bitsOf(bins[cut.feature], cut.index, columns[cut.feature]);
    };
    const isSame = (a: FeatureCut, b: FeatureCut): boolean => a.feature === b.feature && a.index === b.index;

    const answerRound = async (round: number): Promise<number> => {
      const queries = queriesPerRound(schedule, logitCount);
      let place = (round - 1) * queries;
      const discloseNew = async (cut: FeatureCut): Promise<Uint8Array | CutRefusal> => {
        if (cuts.some((known) => isSame(known, cut))) throw malformed('cut');
        const answer = await disclose(cut);
        if (!('refused' in answer)) cuts.push({ ...cut, round });
        return answer;
      };
      await budget?.admitQueries(queries, place);
      for (let tree = 0; tree < logitCount; tree++) {
        for (const length of queriesByLevel(depth)) {
          ledger.admitQueries(place, length);
          await sums.answer(Array.from({ length }, (_, i) => ({ deviation, key: deriveSeed(noiseKey, place + i) })));
          place += length;
          // After a refusal, the leader names its next best cut.
          while (!(await answerWithBits(exchange, layouts, 1, discloseNew)));
        }
      }
      return receiveKeptRounds(exchange, round);
    };

    try {
      await answerWithBits(exchange, layouts, cuts.length, (cut, position) => {
        if (!isSame(cut, cuts[position])) throw malformed('cut');
        return disclose(cut);
      });
      recorder.stopwatch.lap();
      while (!isFinished(progress, EARLY_STOPPING)) {
        const round = progress.epochsDone + 1;
        const keptRounds = await timedRound(session, sums, () => answerRound(round));
        await recorder.countStep({ rows: rowCount, epochFraction: 1, isRound: true });
        await recorder.countEpoch({ result: { epoch: round }, isBest: true });
        if (keptRounds > 0) {
          progress.best = { epoch: keptRounds };
          progress.hasEnded = progress.epochs === undefined;
          if (isScorecard && shareNames) await this.tellBinNames(exchange, data, progress);
        }
        await session.onSafePoint(() => ({}));
      }
    } finally {
      await sums.close();
    }
  }

  async export({ value }: Checkpoint<FollowerState>): Promise<TrainedModel> {
    const [data, ledger] = await this.load();
    const cuts = keptCuts(value);
    const key = binNames(data, value).flatMap((names, feature) =>
      names.map((values, group) => csvLine([aliasOf(feature), data.features[feature].name, group + 1, values])),
    );
    return {
      onnx: exportFollower(data.bins, cuts),
      preprocess: this.run.plan.value.preprocess,
      cut: [bitsSpec(cuts.length)],
      files: this.run.isScorecard ? { [RUN_FILES.scorecardBins]: ['alias,column,bin,values\n', ...key].join('') } : {},
      summary: { disclosure: this.disclosure(data, ledger) },
    };
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  private load(): Promise<[BinnedData, Ledger]> {
    const path = join(runDirectoryOf(this.run.party.options), RUN_FILES.ledger);
    return (this.loaded ??= binRows(this.run).then(async (data) => {
      const binsDigest = deriveSeed('bins', ...data.columns).toString('hex');
      return [data, await Ledger.open(path, binsDigest, this.limits)];
    }));
  }

  private tellBinNames(exchange: Exchange, data: BinnedData, progress: Progress & FollowerState): Promise<void> {
    return tell(exchange, BIN_NAMES, { names: binNames(data, progress) });
  }

  /** It counts every cut that was ever sent, also those of rounds that were not kept. */
  private disclosure({ features, bins, columns }: BinnedData, ledger: Ledger): Disclosure {
    const disclosed = features.map(({ name }, feature) => {
      const cuts = ledger.cutsOf(feature);
      const share = disclosedShare(columns[feature], groupsOf(bins[feature], cuts, false));
      return { column: name, alias: aliasOf(feature), bins: bins[feature].binCount, cuts: cuts.length, share };
    });
    const { queries, repeatedQueries } = ledger;
    return { queries, repeatedQueries, sharesNames: this.run.party.options.shareNames ?? false, columns: disclosed };
  }
}

function keptCuts(progress: Progress & FollowerState): FeatureCut[] {
  const keptRounds = keptEpoch(progress)?.epoch ?? 0;
  return (progress.cuts ?? []).filter(({ round }) => round <= keptRounds);
}

/** For each feature, what each of its groups in a scorecard holds. */
function binNames({ features, bins }: BinnedData, progress: Progress & FollowerState): string[][] {
  return scorecardGroups(bins, keptCuts(progress)).map((groups, feature) =>
    groups.map((group) => describeBins(features[feature], bins[feature], group)),
  );
}

/** The entropy of a row's group, as a share of the entropy of its bin. */
function disclosedShare(column: Uint8Array, groups: number[][]): number {
  const counts = new Array<number>(257).fill(0);
  for (let row = 0; row < column.length; row++) counts[column[row]]++;
  const entropy = (sizes: number[]): number =>
    sizes.reduce((sum, size) => sum - (size > 0 ? size * Math.log(size / column.length) : 0), 0);
  const groupSizes = groups.map((group) => group.reduce((sum, bin) => sum + counts[bin], 0));
  return Number((entropy(groupSizes) / (entropy(counts) || 1)).toFixed(4));
}
