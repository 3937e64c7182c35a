import type { Exchange } from '../../link/bridge/exchange.js';
import type { Bridge } from '../../link/connect.js';
import { invalidArgument } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import type { Target } from '../../data/features/target.js';
import type { Prediction } from './predictions.js';
import { TrainableModel } from '../../onnx/trainable-model.js';
import { Cut } from '../../protocol/cut.js';
import { disagreement, shakeHands } from '../../protocol/handshake.js';
import { withBridge } from '../linked.js';
import { checkOptions } from '../option-rules.js';
import { mostWorkers, observerOf } from '../options.js';
import type { JobOptions } from '../options.js';
import { interpret } from '../../metrics/scores.js';
import { Source } from '../../data/table/source.js';
import { NO_RUN_ID, readTrainedHalf } from '../../run/store/trained-half.js';
import type { TrainedHalf } from '../../run/store/trained-half.js';
import { linkSettings } from '../../link/transport/net/settings.js';
import type { InferenceContext } from './joint-inference.js';

export interface ScoringOptions extends JobOptions {
  /** The directory of a finished training run. */
  from: string;
  data: string;
}

/** This party's trained half with the rows to score, read and checked before it waits for anyone. */
export class Scorer {
  private constructor(
    readonly options: ScoringOptions,
    readonly half: TrainedHalf,
    readonly source: Source,
    readonly model: TrainableModel,
  ) {}

  static async open(given: ScoringOptions, command: 'predict' | 'serve'): Promise<Scorer> {
    if (given.protocol === 'fedlearner') {
      throw invalidArgument(
        `fedbridge ${command} needs its own protocol, so leave out --protocol fedlearner. With Fedlearner, use --mode eval.`,
      );
    }
    const options = { ...given, protocol: 'fedbridge' } as const;
    const { role, from, data, threads, logger } = options;
    linkSettings(options);
    checkOptions(options);
    if (typeof from !== 'string')
      throw invalidArgument(`${command} needs --from, the directory of a finished training run.`);
    if (typeof data !== 'string') throw invalidArgument(`${command} needs --data, this party's rows to score.`);
    observerOf(options)({ kind: 'phase', phase: 'reading' });
    const half = await readTrainedHalf(from, role);
    if (half.pairing.startsWith(NO_RUN_ID)) {
      logger?.warn(
        `${from} was trained in Fedlearner's protocol, so only its number of steps shows that the peer's half is of the same run.`,
      );
    }
    const idColumn = options.idColumn ?? half.idColumn;
    const reading = {
      ...options,
      schema: half.preprocess.schema,
      idColumn,
      idOptional: idColumn === undefined,
      labelColumn: command === 'predict' ? (options.labelColumn ?? half.labelColumn) : undefined,
      labelOptional: options.labelColumn === undefined,
    };
    const source = await Source.open(data, reading, options.wildcard);
    if (source.layout === 'file' && source.first.rowCount === 0)
      throw invalidArgument(`${data} has no rows. Check --data.`);
    return new Scorer(
      options,
      half,
      source,
      await TrainableModel.load(half.modelPath, { threads, logger, isForInference: true }),
    );
  }

  /** Refuses a peer whose half is of another run. */
  async meet(exchange: Exchange, command: 'predict' | 'serve'): Promise<void> {
    const { role } = this.options;
    const { pairing } = this.half;
    const peer = await shakeHands(
      exchange,
      { role, command, layout: this.source.layout, workers: mostWorkers(this.options) },
      { pairing },
    );
    if (peer.pairing === pairing) return;
    throw disagreement(
      role,
      'the run in --from',
      pairing,
      peer.pairing,
      'Halves of different runs do not fit together.',
    );
  }

  /** Connects, meets the peer and does the work. */
  predictWithPeer<Result>(signal: AbortSignal, work: (bridge: Bridge) => Promise<Result>): Promise<Result> {
    const runKey = deriveSeed('predict', this.half.pairing, this.options.workerRank ?? 0).toString('hex');
    return withBridge({ ...this.options, signal, runKey }, async (bridge) => {
      await this.meet(bridge, 'predict');
      observerOf(this.options)({ kind: 'phase', phase: 'predicting' });
      return work(bridge);
    });
  }

  on(exchange: Exchange): InferenceContext {
    return { exchange, cut: new Cut(exchange, this.half.cut, 'none'), model: this.model };
  }
}

/** A prediction for each id. `scored` gives, for each row of the logits, the id's index. */
export function predictionsFor(
  target: Target,
  ids: readonly string[],
  scored: ArrayLike<number>,
  logits: Float32Array,
): Prediction[] {
  const predictions = ids.map((id): Prediction => ({ id, prediction: null, score: null }));
  if (scored.length === 0) return predictions;
  const { predicted, scores } = interpret(target, logits);
  // More digits than a float32 holds would only be noise.
  const rounded = (value: number): number => Number(value.toPrecision(8));
  predicted.forEach((value, row) => {
    const prediction = predictions[scored[row]];
    prediction.prediction = target.classes?.[value] ?? rounded(value);
    if (target.classes) prediction.score = rounded(scores[row]);
  });
  return predictions;
}
