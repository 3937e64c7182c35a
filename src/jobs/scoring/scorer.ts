// What `predict` and `serve` share. Both halves of every method are ONNX, joined by named tensors, so one path serves all.
import { invalidArgument } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { DriftMonitor } from '../../data/checks/drift.js';
import { UnknownLabels } from '../../data/checks/label-checks.js';
import type { Target } from '../../data/features/target.js';
import type { WrittenId } from '../../data/ids/row-ids.js';
import { Source } from '../../data/table/source.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { warnOfInflatedScores } from '../../methods/labels.js';
import { interpret } from '../../metrics/scores.js';
import { loadForInference } from '../../onnx/inference-model.js';
import type { InferenceModel } from '../../onnx/inference-model.js';
import { mostWorkers } from '../../options/workers.js';
import { Cut } from '../../protocol/cut.js';
import { SCORING_DETAILS, disagreement, shakeHands } from '../../protocol/handshake.js';
import type { InferenceContext } from '../../protocol/joint-inference.js';
import type { JobContext } from '../../run/context.js';
import { NO_RUN_ID, readTrainedHalf } from '../../run/store/trained-half.js';
import type { TrainedHalf } from '../../run/store/trained-half.js';
import { idTermsOf, matchingFeatures } from '../common/align.js';
import { type ScoringOptions, wantsFigures } from './options.js';
import type { Prediction } from './predictions.js';
import { namesToShare } from './reasons.js';

type Command = 'predict' | 'serve';

export function checkScoringOptions(command: Command, { protocol, from, data }: Partial<ScoringOptions>): void {
  if (protocol === 'fedlearner') {
    throw invalidArgument(
      `fedbridge ${command} needs its own protocol, so leave out --protocol fedlearner. With Fedlearner, use --mode eval.`,
    );
  }
  if (from === undefined) throw invalidArgument(`${command} needs --from, the directory of a finished training run.`);
  if (data === undefined && command === 'predict')
    throw invalidArgument("predict needs --data, this party's rows to score.");
}

/** Reads this party's half, and warns of what makes its scores doubtful. */
export async function openHalf(
  { role, from }: Pick<ScoringOptions, 'role' | 'from'>,
  logger: Logger,
): Promise<TrainedHalf> {
  const half = await readTrainedHalf(from, role);
  if (half.pairing.startsWith(NO_RUN_ID)) {
    logger.warn(
      `${from} was trained in Fedlearner's protocol, so only its number of steps shows that the peer's half is of the same run.`,
    );
  }
  if (half.target) warnOfInflatedScores(logger, half.target, half.positiveWeight);
  return half;
}

export async function openRowsToScore(command: Command, options: ScoringOptions, half: TrainedHalf): Promise<Source> {
  const { data } = options;
  const idColumn = options.idColumn ?? half.idColumn;
  const source = await Source.open(data, {
    ...options,
    schema: half.preprocess.schema,
    idColumn,
    idFormat: options.idFormat ?? half.idFormat,
    idOptional: idColumn === undefined,
    labelColumn: command === 'predict' ? (options.labelColumn ?? half.labelColumn) : undefined,
    labelOptional: options.labelColumn === undefined,
    weightColumn: options.weightColumn ?? (wantsFigures(options) ? half.weightColumn : undefined),
    weightOptional: options.weightColumn === undefined || !wantsFigures(options),
  });
  if (source.layout === 'file' && source.first.rowCount === 0)
    throw invalidArgument(`${data} has no rows. Check --data.`);
  return source;
}

/** This party's trained half with the rows to score, read and checked before it waits for anyone. */
export class Scorer<Options extends ScoringOptions = ScoringOptions> {
  /** These two are given the rows that are scored. Only the leader has the second. */
  readonly drift: DriftMonitor;
  readonly unknownLabels?: UnknownLabels;
  /** Those that both parties have, once they have shaken hands. */
  features: string[] = [];
  /** On the leader, once it has shaken hands with a follower that shares them. */
  followerNames?: string[];

  private constructor(
    readonly options: Options,
    readonly context: JobContext,
    readonly half: TrainedHalf,
    readonly source: Source,
    readonly model: InferenceModel,
  ) {
    this.drift = new DriftMonitor(half.profile);
    this.unknownLabels = half.target && new UnknownLabels(half.target);
  }

  static async open<Options extends ScoringOptions>(options: Options, context: JobContext): Promise<Scorer<Options>> {
    const { threads } = options;
    const { logger, observe } = context;
    observe({ kind: 'phase', phase: 'reading' });
    const half = await openHalf(options, logger);
    const source = await openRowsToScore('predict', options, half);
    const model = await loadForInference(half.modelPath, { threads, logger, signal: context.stop.signal });
    return new Scorer(options, context, half, source, model);
  }

  /** Refuses a peer whose half is of another run. */
  async shakeHands(exchange: Exchange): Promise<void> {
    const { options, source } = this;
    const { role } = options;
    const { pairing } = this.half;
    const names = role === 'follower' ? await namesToShare(this.half, options.shareNames) : undefined;
    const own = {
      role,
      command: 'predict',
      terms: idTermsOf(source.first.ids),
      features: matchingFeatures(options),
      layout: source.layout,
      workers: mostWorkers(options),
    };
    const { peer, features } = await shakeHands(exchange, own, SCORING_DETAILS, { pairing, names });
    this.followerNames = peer.names;
    this.features = features;
    if (peer.pairing === pairing) return;
    throw disagreement(
      role,
      'the run in --from',
      pairing,
      peer.pairing,
      'Halves of different runs do not fit together.',
    );
  }

  on(exchange: Exchange): InferenceContext {
    return { exchange, cut: new Cut(exchange, this.half.cut), model: this.model };
  }
}

/**
 * More digits than the model's float32 holds would only be noise. A regression's output counts in units of `scale`, so
 * an amount far from 0, such as a time, needs more digits to keep them.
 */
function rounded(value: number, scale = Infinity): number {
  const extraDigits = Math.max(0, Math.floor(Math.log10(Math.abs(value) / scale)));
  return Number(value.toPrecision(Math.min(17, 8 + extraDigits)));
}

/** A prediction for each id. `scored` gives, for each row of the logits, the id's index. */
export function predictionsFor(
  target: Target,
  ids: readonly WrittenId[],
  scored: ArrayLike<number>,
  logits: Float32Array,
): Prediction[] {
  const predictions = ids.map((id): Prediction => ({ id, prediction: null, score: null }));
  if (scored.length === 0) return predictions;
  const { predicted, scores } = interpret(target, logits);
  predicted.forEach((value, row) => {
    const prediction = predictions[scored[row]];
    prediction.prediction = target.classes?.[value] ?? rounded(value, target.scale);
    if (target.classes) prediction.score = rounded(scores[row]);
  });
  return predictions;
}
