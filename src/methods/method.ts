// A method is one way to train a model, such as the split network. It lives in a folder of its own, behind these types:
//
//   Method    names it and declares its options. `prepare` gives a Trainer.
//   Trainer   has checked this party's inputs. It makes the Fitter for a new run, and the Learner for any run.
//   Fitter    learns from the training rows how to encode them.
//   Learner   takes the steps, and exports this party's half as ONNX.
//
// The job (jobs/train/) does the rest: reading, the handshake, matching, checkpoints, resuming and reconnecting.
import type { Team } from '../cluster/team.js';
import type { Logger } from '../core/logger.js';
import type { Tensors, TensorSpec } from '../core/tensor.js';
import type { Target } from '../data/features/target.js';
import type { Source } from '../data/table/source.js';
import type { Table } from '../data/table/table.js';
import type { Exchange } from '../link/bridge/exchange.js';
import type { FEDLEARNER_OPTIONS } from '../options/fedlearner.js';
import type { Given, OptionTable, Values } from '../options/option.js';
import type { TRAINING_OPTIONS } from '../options/training.js';
import type { JobContext, JobOptions } from '../run/context.js';
import type { TrainedHalf } from '../run/store/trained-half.js';
import type { Scores } from '../run/summary.js';
import type { StepControl } from '../run/training/checkpoint-coordinator.js';
import type { BlockPlan, Plan, PlanValue } from '../run/training/plan.js';
import type { Checkpoint, EarlyStopping } from '../run/training/progress.js';
import type { Recorder } from '../run/training/recorder.js';
import type { Schedule } from '../run/training/schedule.js';
import type { TrainedModel } from '../run/training/summarize.js';
import type { Explaining } from './explainer.js';

export type TrainingOptions = JobOptions & Given<typeof TRAINING_OPTIONS> & Given<typeof FEDLEARNER_OPTIONS>;

/** One party, with its data read. */
export interface Party<Options = TrainingOptions> {
  options: Options;
  source: Source;
  /** How long reading it took. */
  readMs?: number;
  /** The finished run that `--init-from` names. */
  previous?: TrainedHalf;
  logger: Logger;
}

export interface Method {
  name: string;
  /** Its own, beside `TRAINING_OPTIONS`. The one with `resume: 'grows'` gives a run's number of epochs. */
  options: OptionTable;
  supportsWorkers: boolean;
  /** Refuses whatever can be found wrong without the peer. Import the method's code here, to keep start-up short. */
  prepare(party: Party): Promise<Trainer>;
  explaining(): Promise<Explaining>;
}

/** `Fitted` is stored with the plan, and `State` with each checkpoint. Both are plain JSON. */
export interface Trainer<Fitted = object, State = object> {
  earlyStopping: EarlyStopping;
  initialState: State;
  /** Whether a regression's labels are standardised. */
  scalesLabels: boolean;
  /** Whether it trains on labels that are flipped at random. */
  flipsLabels?: boolean;
  /** Whether the Learner needs this party's secret, which a resumed run has again. */
  needsSecret: boolean;
  /** Whether its reasons compare a row with a typical one, which the run must then store. */
  needsTypicalRow?: boolean;
  /** Whether this party's timings are kept from the peer. */
  hidesTimes: boolean;
  /** Values that stand in for options when a resume is checked, such as the digest of a file in place of its path. */
  fingerprint: Values;
  /** The follower's outputs, if it knows them beforehand. The handshake tells the leader. */
  cut?: TensorSpec[];
  /** What this party can do that a released peer cannot. `agree` is given those that both parties have. */
  features?: string[];
  /** Refuses labels that do not suit the options. Only the leader is asked. */
  checkTarget(target: Target): Promise<void>;
  /** Fills in the defaults that depend on other options. */
  completeSchedule(schedule: Schedule): Schedule;
  /** Called after each handshake, with the peer's `cut` unchecked. The Fitter is used only if a new run begins. */
  agree(schedule: Schedule, peerCut: unknown, features: string[]): Fitter<Fitted>;
  load(plan: Plan<Fitted>, secret: Uint8Array | undefined): Promise<Learner<State>>;
}

export interface Fitter<Fitted = object> {
  /** Called once for each block. */
  add(table: Table, trainRows: Int32Array): void;
  /** Is given the block with the most shared rows, test rows aside. */
  finish(table: Table, sharedRows: Int32Array, blocks: BlockPlan[]): Fitted & Pick<PlanValue, 'chosen'>;
}

/** It outlives a lost link, so `train` may be called again, from any checkpoint. At step 0 that has no tensors. */
export interface Learner<State = object> {
  /** Steps until `isFinished`, keeping `from.value` up to date. */
  train(session: Session, from: Checkpoint<State>): Promise<void>;
  /** Needs no peer, and gives the same bytes each time. */
  export(final: Checkpoint<State>): Promise<TrainedModel>;
  /** For `--baseline`: the leader's best model of its own columns, and its validation scores. */
  trainAlone?(context: JobContext): Promise<Baseline | undefined>;
  close(): Promise<void>;
}

export interface Baseline {
  scores?: Scores;
  /** It takes the same inputs from the data as the leader's half. */
  onnx?: Uint8Array;
}

/** What a Learner trains with, for as long as one link lasts. */
export interface Session {
  exchange: Exchange;
  /** This party's workers. */
  team: Team;
  /** Only rank 0 has it. */
  control?: StepControl;
  recorder: Recorder;
  /**
   * Call it after each step from which the run could resume, once the step and any epoch that it ends are counted. Both
   * parties must call it after the same steps. It takes the snapshot if a checkpoint is due, and throws to stop the run.
   */
  onSafePoint(snapshot: () => Tensors): Promise<void> | undefined;
}
