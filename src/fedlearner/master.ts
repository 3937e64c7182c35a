// What Fedlearner's master and parameter server do, in rank 0: it deals the blocks, applies every worker's gradients,
// counts the steps and writes the checkpoints. A party of one worker has a master too, whose model it trains directly.
import { FedbridgeError } from '../core/errors.js';
import { joined } from '../core/tensor.js';
import type { Tensors } from '../core/tensor.js';
import type { NetworkInputs } from '../methods/network/inputs.js';
import { chartOf, scoresOf } from '../metrics/scores.js';
import type { TrainableModel } from '../onnx/trainable-model.js';
import { mostWorkers } from '../options/workers.js';
import type { JobObserver } from '../run/events.js';
import type { Bundle } from '../run/store/bundle.js';
import type { MetricsLog } from '../run/store/metrics-log.js';
import type { Progress } from '../run/training/progress.js';
import { Recorder, worstLeak } from '../run/training/recorder.js';
import { BlockDealer } from './blocks/dealer.js';
import type { FedlearnerCheckpoints, Position } from './checkpoints.js';
import { turnTaker } from './workers/calls.js';
import type { CallMaster, Calls, RunState, StepReport, WorkerTotals } from './workers/calls.js';
import { ParameterServer } from './workers/shared-weights.js';

const DEFAULT_CHECKPOINT_STEPS = 1000;

export interface MasterParts {
  inputs: NetworkInputs;
  state: RunState;
  model: TrainableModel;
  checkpoints: FedlearnerCheckpoints;
  progress: Progress;
  position: Position;
  metrics?: MetricsLog;
  observe: JobObserver;
}

type Answers = {
  [Name in keyof Calls]: (
    value: Calls[Name][0],
    tensors: Tensors,
  ) => Bundle<Calls[Name][1]> | Promise<Bundle<Calls[Name][1]>>;
};

export class Master {
  readonly recorder: Recorder;
  private readonly dealer: BlockDealer;
  /** What became of the first peer that failed after its last step. */
  peerFault?: string;
  private readonly server?: ParameterServer;
  private readonly evaluated = { logits: [] as Float32Array[], labels: [] as Float32Array[] };
  /** Calls take turns, so that the weights hold still while a checkpoint is written. */
  private readonly inTurn = turnTaker();
  private savedAtMs = performance.now();

  constructor(private readonly parts: MasterParts) {
    const { inputs, model, progress, position, observe, metrics } = parts;
    this.recorder = new Recorder(progress, observe, metrics);
    this.dealer = new BlockDealer(inputs, position.turn);
    if (mostWorkers(inputs.options) > 1) this.server = new ParameterServer(model);
  }

  callsOf(rank: number): CallMaster {
    const { state, progress } = this.parts;
    const answers: Answers = {
      join: () => ({ value: { ...state, step: progress.step }, tensors: this.server?.join(rank) ?? {} }),
      block: ({ offered }) => ({
        value: offered === undefined ? this.dealer.deal(rank) : this.dealer.countOffer(offered),
        tensors: {},
      }),
      step: (report, tensors) => this.step(rank, report, tensors),
      finish: (totals) => ({ value: this.finishRank(rank, totals), tensors: {} }),
    };
    return (name, value, tensors = {}) => this.inTurn(() => answers[name](value, tensors));
  }

  async lose(rank: number): Promise<void> {
    if (this.isEvaluating) {
      throw new FedbridgeError('PEER_LOST', `Lost worker ${rank} or its peer, so the scores would not be of all rows.`);
    }
    await this.inTurn(() => {
      this.dealer.takeBack(rank);
      this.server?.leave(rank);
    });
  }

  /** Once every worker has finished. */
  async finish(): Promise<void> {
    const { progress, state } = this.parts;
    const { target } = state.binding;
    if (progress.epochsDone === 0) {
      const advice = 'Check the data on both, and --batch-size.';
      throw new FedbridgeError('MISMATCH', `The parties have no full batch in common. ${advice}`);
    }
    // The last checkpoint has no position, so the next run reads its data from the start.
    if (!this.isEvaluating) return this.save();
    if (!target) return;
    const [logits, labels] = Object.values(this.evaluated).map(joined);
    const [valid, chart] = [scoresOf(target, logits, labels), chartOf(target, logits, labels)];
    progress.last = { epoch: progress.epochsDone, valid, chart };
  }

  private get isEvaluating(): boolean {
    return this.parts.inputs.options.mode === 'eval';
  }

  private async step(rank: number, report: StepReport, given: Tensors): Promise<Bundle<{ step: number }>> {
    const { inputs, progress, position } = this.parts;
    const tensors = (given.dense && (await this.server?.apply(rank, given))) ?? {};
    if (given.logits) {
      this.evaluated.logits.push(given.logits.data as Float32Array);
      this.evaluated.labels.push(given.labels.data as Float32Array);
    }
    this.dealer.advance(rank, report.turn);
    position.rowCount += report.rows;
    const epoch = Math.max(report.epoch, progress.epochsDone);
    Object.assign(progress, { epochsDone: epoch - 1, epochs: Math.max(epoch, inputs.options.epochs ?? 1) });
    await this.recorder.countStep(report);
    progress.epochsDone = epoch;
    if (this.isCheckpointDue()) await this.save({ ...position, turn: this.dealer.firstOpenTurn });
    return { value: { step: progress.step }, tensors };
  }

  private finishRank(rank: number, { bytes, reconnects, roundTripMs, leak, peerFault }: WorkerTotals): null {
    const { progress } = this.parts;
    this.dealer.finish(rank);
    this.server?.leave(rank);
    this.peerFault ??= peerFault;
    progress.bytes.sent += bytes.sent;
    progress.bytes.received += bytes.received;
    progress.link.reconnects += reconnects;
    progress.link.roundTripMs = Math.max(progress.link.roundTripMs, roundTripMs);
    progress.leak = worstLeak(progress.leak, leak);
    return null;
  }

  private isCheckpointDue(): boolean {
    const { checkpointEvery = DEFAULT_CHECKPOINT_STEPS, saveCheckpointSecs = Infinity } = this.parts.inputs.options;
    if (this.isEvaluating) return false;
    const isOld = performance.now() - this.savedAtMs >= 1000 * saveCheckpointSecs;
    return isOld || this.parts.progress.step % checkpointEvery === 0;
  }

  private async save(position?: Position): Promise<void> {
    const { checkpoints, model, metrics, progress, state, observe } = this.parts;
    const [{ step }, { binding }] = [progress, state];
    const metricsBytes = (await metrics?.sync()) ?? 0;
    const { formatVersion } = binding.preprocess;
    const saved = { formatVersion, step, metricsBytes, wiring: binding, position };
    await checkpoints.save(saved, model.state());
    this.savedAtMs = performance.now();
    observe({ kind: 'checkpoint', step });
  }
}
