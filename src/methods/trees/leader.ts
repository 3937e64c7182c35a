// The leader's part: it boosts over its own features and the follower's, validates, and exports the trees.
import { csvLine } from '../../core/csv.js';
import { publicError } from '../../core/errors.js';
import { floatTensor, type Tensors } from '../../core/tensor.js';
import { flagOf, formatCount } from '../../core/text.js';
import { SumsLeader } from '../../crypto/lwe/sums-leader.js';
import { aliasOf, describeBins } from '../../data/features/binning/tree-inputs.js';
import type { Target } from '../../data/features/target.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { chartOf } from '../../metrics/scores.js';
import { hear, malformed, tell } from '../../protocol/messages.js';
import type { JobContext } from '../../run/context.js';
import { RUN_FILES } from '../../run/store/files.js';
import { type Checkpoint, isFinished, keptEpoch, type Progress } from '../../run/training/progress.js';
import type { TrainedModel } from '../../run/training/summarize.js';
import type { Baseline, Learner, Session } from '../method.js';
import { startingState } from './boosting/booster.js';
import { LeaderData } from './leader-data.js';
import { cutCountOf } from './model/cuts.js';
import { bitsSpec, exportLeader } from './model/export.js';
import { type Cut, firstRounds, type Forest, importanceOf } from './model/forest.js';
import { scorecardOf } from './model/scorecard.js';
import { announceSetUp, binCountOf, EARLY_STOPPING, queriesPerRound, timedRound, type TreeRun } from './run.js';
import { BIN_NAMES, maxValueFor, metered, OFFER, type Offer, sendKeptRounds, TASK } from './wire/messages.js';
import { RemoteFeatures } from './wire/remote-features.js';

/** Its tensors are `logits.N` for all rows, and `kept`, the validation rows' logits after the round that is kept. */
interface LeaderState {
  forest?: Forest;
  offer?: Offer;
  /** What the follower's groups of bins in a scorecard hold, if it has said. */
  binNames?: string[][];
}

export class TreeLeader implements Learner<LeaderState> {
  private loaded?: Promise<LeaderData>;

  constructor(private readonly run: TreeRun) {}

  async train(session: Session, { value: progress, tensors }: Checkpoint<LeaderState>): Promise<void> {
    const { party, plan, isScorecard } = this.run;
    const { rows } = plan.value;
    const { recorder } = session;
    const sinceMs = performance.now();
    const exchange = metered(session.exchange, progress.bytes);
    const data = await this.load();
    const { offer, mostRounds } = await this.agree(exchange, data, progress);
    const { layouts } = offer;
    const shape = {
      rowCount: rows.train,
      binCount: binCountOf(layouts),
      maxValue: maxValueFor(rows.train, offer.noise),
    };
    const roundsLeft = progress.epochs && progress.epochs - progress.epochsDone;
    const sums = await announceSetUp(this.run, { layouts, logitCount: data.logitCount, roundsLeft, sinceMs }, () =>
      SumsLeader.open(exchange, shape, { threads: party.options.threads, onProgress: recorder.countSetUp }),
    );
    try {
      const { forest } = progress;
      const state = forest
        ? { forest, logits: forest.base.map((_, logit) => tensors[`logits.${logit}`].data as Float64Array) }
        : startingState(data.training, rows.train + rows.valid, this.run.earlier?.forest);
      progress.forest = state.forest;
      const booster = await data.startBooster(new RemoteFeatures(exchange, sums, offer, rows), shape.maxValue, state);
      if (!forest) booster.applyForest();
      let kept = (tensors.kept?.data as Float32Array | undefined) ?? new Float32Array();
      recorder.stopwatch.lap();
      while (!isFinished(progress, EARLY_STOPPING)) {
        const round = progress.epochsDone + 1;
        const loss = await timedRound(session, sums, () => booster.round());
        // The model's logits are float32.
        if (!Number.isFinite(Math.fround(loss))) throw diverged();
        const { result, logits } = data.validate(round, state);
        if (!Number.isFinite(result.criterion ?? 0)) throw diverged();
        const isBest = result.criterion !== undefined && result.criterion < (progress.best?.criterion ?? Infinity);
        if (isBest || progress.epochs !== undefined) kept = logits;
        await recorder.countStep({ rows: rows.train, epochFraction: 1, isRound: true, loss });
        await recorder.countEpoch({ result, isBest, loss });
        if (round === mostRounds && !isFinished(progress, EARLY_STOPPING)) {
          progress.hasEnded = true;
          party.logger.warn(
            `Training ends after round ${round}, since the follower's ${flagOf('maxQueries')} is spent.`,
          );
        }
        const isLast = isFinished(progress, EARLY_STOPPING);
        await sendKeptRounds(exchange, isLast ? (keptEpoch(progress)?.epoch ?? round) : 0);
        if (isLast && isScorecard && offer.names) progress.binNames = (await hear(exchange, BIN_NAMES)).names;
        await session.onSafePoint(() => snapshotOf(state.logits, kept));
      }
    } finally {
      await sums.close();
    }
  }

  async export({ value, tensors }: Checkpoint<LeaderState>): Promise<TrainedModel> {
    const { plan, isScorecard, earlier } = this.run;
    const data = await this.load();
    const { features, bins } = data.binned;
    const earlierRounds = (earlier?.forest?.trees.length ?? 0) / data.logitCount;
    const forest = firstRounds(value.forest as Forest, earlierRounds + (keptEpoch(value)?.epoch ?? value.epochsDone));
    const own = forest.cuts.filter((cut) => cut.party === 'leader');
    const nameOf = ({ party, feature }: Omit<Cut, 'index'>): string =>
      party === 'leader' ? features[feature].name : (value.offer?.names?.[feature] ?? aliasOf(feature));
    const importance = importanceOf(forest).map((entry) => {
      return { party: entry.party, column: nameOf(entry), share: Number(entry.share.toFixed(6)) };
    });
    const { valid, target } = data;
    return {
      onnx: exportLeader(bins, forest),
      preprocess: plan.value.preprocess,
      cut: [bitsSpec(forest.cuts.length - own.length)],
      files: isScorecard ? { [RUN_FILES.scorecard]: scorecardText(forest, data, value, nameOf) } : {},
      summary: {
        importance,
        chart: valid.labels.length > 0 ? chartOf(target, tensors.kept.data as Float32Array, valid.labels) : undefined,
      },
    };
  }

  async trainAlone({ stop }: JobContext): Promise<Baseline | undefined> {
    return (await this.load()).trainAlone(stop.signal);
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  private load(): Promise<LeaderData> {
    return (this.loaded ??= LeaderData.load(this.run));
  }

  /** Hears what the follower offers, and refuses a run that could not be finished on those terms. */
  private async agree(
    exchange: Exchange,
    { binned, logitCount }: LeaderData,
    progress: Progress & LeaderState,
  ): Promise<{ offer: Offer; mostRounds: number }> {
    const offer = await hear(exchange, OFFER);
    const isAsBefore = JSON.stringify(offer) === JSON.stringify((progress.offer ??= offer));
    if (!isAsBefore || (offer.names ?? offer.layouts).length !== offer.layouts.length) throw malformed('offer');
    if (![...binned.bins, ...offer.layouts].some((layout) => cutCountOf(layout) > 0)) {
      throw publicError('INVALID_DATA', 'No column of either party varies enough among the training rows to be cut.');
    }
    const perRound = queriesPerRound(this.run.schedule, logitCount);
    const mostRounds = offer.maxQueries > 0 ? Math.floor(offer.maxQueries / perRound) : Infinity;
    const wanted = progress.epochs ?? 1;
    if (wanted > mostRounds) {
      throw publicError(
        'LIMIT_EXCEEDED',
        `This run needs ${formatCount(wanted * perRound)} queries, and the follower's ${flagOf('maxQueries')} allows ` +
          `${formatCount(offer.maxQueries)}. Raise that, or lower the leader's ${flagOf('trees')} or ${flagOf('depth')}.`,
      );
    }
    await tell(exchange, TASK, { logitCount });
    return { offer, mostRounds };
  }
}

function diverged(): Error {
  const advice = `Start both parties again with ${flagOf('fresh')} and a lower ${flagOf('lr')}.`;
  return publicError('DIVERGED', `The loss is NaN or infinite, so training has diverged. ${advice}`);
}

function snapshotOf(logits: Float64Array[], kept: Float32Array): Tensors {
  const entries = logits.map((data, logit) => [`logits.${logit}`, { dtype: 'float64', shape: [data.length], data }]);
  return { ...(Object.fromEntries(entries) as Tensors), kept: floatTensor([kept.length], kept) };
}

/** A regression's points are in the label's own units. Several classes each get their rows, and a column that names them. */
function scorecardText(
  forest: Forest,
  { binned: { features, bins }, target }: LeaderData,
  { offer, binNames }: LeaderState,
  nameOf: (cut: Omit<Cut, 'index'>) => string,
): string {
  const { mean = 0, scale = 1, classes = [], loss }: Target = target;
  const rows = scorecardOf(forest, { leader: bins, follower: offer?.layouts ?? [] });
  const lines = forest.base.flatMap((base, logit) => {
    const line = (party: string, column: string, bin: string | number, points: number): string =>
      csvLine([party, column, bin, Number(points.toPrecision(9)), ...(loss === 'ce' ? [classes[logit]] : [])]);
    const groupLines = rows.map((row) => {
      const { party, feature, group } = row;
      const bin =
        party === 'leader' ? describeBins(features[feature], bins[feature], row.bins) : binNames?.[feature]?.[group];
      return line(party, nameOf(row), bin ?? group + 1, scale * row.points[logit]);
    });
    return [line('leader', '(base)', '', mean + scale * base), ...groupLines];
  });
  return [`party,column,bin,points${loss === 'ce' ? ',class' : ''}\n`, ...lines].join('');
}
