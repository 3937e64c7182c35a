// As in Fedlearner, each party checkpoints alone: nothing about it crosses the link.
import { invalidArgument } from '../core/errors.js';
import type { Tensors } from '../core/tensor.js';
import { quoted } from '../core/text.js';
import { flagOf, loggerOf, observerOf } from '../jobs/options.js';
import type { TrainOptions } from '../jobs/options.js';
import { CheckpointStore } from '../run/store/checkpoint-store.js';
import type { Wiring } from '../run/store/trained-half.js';
import type { Inputs } from '../jobs/train/inputs.js';
import { withDefaults } from '../jobs/train/schedule.js';

/** Where a leader with blocks had got to in an unfinished run. */
export interface Position {
  /** Of the list of blocks. */
  blocksDigest: string;
  /** The blocks, counted over all epochs, that came before the latest batch. */
  turn: number;
  rowCount: number;
}

export interface LoneState {
  step: number;
  metricsBytes: number;
  /** The weights suit only this scaling and these classes, so later data is not fitted anew. */
  wiring: Wiring;
  position?: Position;
}

type Settled = Pick<TrainOptions, 'preprocess' | 'loss' | 'positiveLabel' | 'input' | 'optimizer'>;

interface Stored extends LoneState {
  modelDigest: string | undefined;
  settled: Settled;
}

export class LoneCheckpoints {
  /** What an earlier process left. */
  latest?: { value: Stored; tensors: Tensors };
  private readonly store: CheckpointStore<never, Stored>;

  /** The options of `inputs` are as they were given, without defaults. */
  constructor(
    private readonly dir: string,
    private readonly inputs: Inputs,
  ) {
    this.store = new CheckpointStore(dir, loggerOf(inputs.options), 'alone');
  }

  async open(): Promise<void> {
    await this.store.open(this.inputs.options.fresh ?? false);
    await this.store.checkHoldsNoOtherKind();
    this.latest = await this.store.readLatest();
    const misfit = this.latest && this.misfitOf(this.latest.value);
    if (misfit)
      throw invalidArgument(`The checkpoints in ${this.dir} ${misfit}. Choose another --out, or give --fresh.`);
  }

  async save(state: LoneState, tensors: Tensors): Promise<void> {
    const { options, modelFile } = this.inputs;
    const { preprocess = 'none', positiveLabel, input } = options;
    const { optimizer } = withDefaults(options);
    const settled = this.latest?.value.settled ?? {
      preprocess,
      loss: state.wiring.target?.loss,
      positiveLabel,
      input,
      optimizer,
    };
    await this.store.write(state.step, { value: { ...state, modelDigest: modelFile?.digest, settled }, tensors });
    await this.store.prune(state.step);
    observerOf(options)({ kind: 'checkpoint', step: state.step });
  }

  /** Completes "The checkpoints ...". */
  private misfitOf({ modelDigest, settled, wiring }: Stored): string | undefined {
    const { options, modelFile, source } = this.inputs;
    if (modelDigest !== modelFile?.digest) return 'are of another model';
    const { preprocess, positiveLabel, input } = options;
    const loss = options.loss === 'auto' || !wiring.target ? undefined : options.loss;
    const optimizer = options.mode === 'eval' ? undefined : withDefaults(options).optimizer;
    const given: Settled = { preprocess, loss, positiveLabel, input, optimizer };
    const changed = (Object.keys(given) as (keyof Settled)[]).find(
      (name) => given[name] !== undefined && JSON.stringify(given[name]) !== JSON.stringify(settled[name]),
    );
    if (changed) return `were made with another ${flagOf(changed)}`;
    const lacking = wiring.preprocess.schema.columns.find(
      ({ name, kind, width }) =>
        !source.first.schema.columns.some((own) => own.name === name && own.kind === kind && own.width === width),
    );
    return (
      lacking && `need the column ${quoted(lacking.name)} (${lacking.kind}, width ${lacking.width}), unlike this data`
    );
  }
}
