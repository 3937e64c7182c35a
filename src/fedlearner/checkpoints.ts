// As in Fedlearner, each party checkpoints alone: nothing about it crosses the link.
import { invalidArgument } from '../core/errors.js';
import type { Tensors } from '../core/tensor.js';
import { flagOf, quoted } from '../core/text.js';
import { VARYING } from '../data/table/inference/schema.js';
import { CheckpointStore } from '../run/store/checkpoint-store.js';
import type { InputBinding } from '../run/store/trained-half.js';
import type { NetworkInputs } from '../methods/network/inputs.js';
import { NETWORK_OPTIONS } from '../methods/network/options.js';
import type { NetworkOptions } from '../methods/network/options.js';

/** Where a leader with blocks had got to in an unfinished run. */
export interface Position {
  /** Of the list of blocks. */
  blocksDigest: string;
  /** The blocks, counted over all epochs, that came before the latest batch. */
  turn: number;
  rowCount: number;
}

export interface SavedState {
  step: number;
  metricsBytes: number;
  /** The weights suit only this scaling and these classes, so later data is not fitted anew. */
  wiring: InputBinding;
  position?: Position;
}

type Settled = Pick<NetworkOptions, 'preprocess' | 'loss' | 'positiveLabel' | 'input' | 'optimizer'>;

interface Stored extends SavedState {
  modelDigest: string | undefined;
  settled: Settled;
}

export class FedlearnerCheckpoints {
  /** What an earlier process left. */
  latest?: { value: Stored; tensors: Tensors };
  private readonly store: CheckpointStore<never, Stored>;

  /** The options of `inputs` are as they were given, without defaults. */
  constructor(
    private readonly dir: string,
    private readonly inputs: NetworkInputs,
  ) {
    this.store = new CheckpointStore(dir, inputs.logger, 'alone');
  }

  async open(): Promise<void> {
    await this.store.open(this.inputs.options.fresh ?? false);
    await this.store.checkHoldsNoOtherKind();
    this.latest = await this.store.readLatest();
    const mismatch = this.latest && this.mismatchWith(this.latest.value);
    if (mismatch)
      throw invalidArgument(`The checkpoints in ${this.dir} ${mismatch}. Choose another --out, or give --fresh.`);
  }

  async save(state: SavedState, tensors: Tensors): Promise<void> {
    const { options, modelFile } = this.inputs;
    const { preprocess = 'none', positiveLabel, input, optimizer = NETWORK_OPTIONS.optimizer.default } = options;
    const settled = this.latest?.value.settled ?? {
      preprocess,
      loss: state.wiring.target?.loss,
      positiveLabel,
      input,
      optimizer,
    };
    await this.store.write(state.step, { value: { ...state, modelDigest: modelFile?.digest, settled }, tensors });
    await this.store.prune(state.step);
  }

  /** Completes "The checkpoints ...". */
  private mismatchWith({ modelDigest, settled, wiring }: Stored): string | undefined {
    const { options, modelFile, source } = this.inputs;
    if (modelDigest !== modelFile?.digest) return 'are of another model';
    const { preprocess, positiveLabel, input } = options;
    const loss = options.loss === 'auto' || !wiring.target ? undefined : options.loss;
    const optimizer = options.mode === 'eval' ? undefined : (options.optimizer ?? NETWORK_OPTIONS.optimizer.default);
    const given: Settled = { preprocess, loss, positiveLabel, input, optimizer };
    const changed = (Object.keys(given) as (keyof Settled)[]).find(
      (name) => given[name] !== undefined && JSON.stringify(given[name]) !== JSON.stringify(settled[name]),
    );
    if (changed) return `were made with another ${flagOf(changed)}`;
    const lacking = wiring.preprocess.schema.columns.find(
      ({ name, kind, width }) =>
        !source.first.schema.columns.some(
          (own) => own.name === name && own.kind === kind && [own.width, VARYING].includes(width),
        ),
    );
    return (
      lacking && `need the column ${quoted(lacking.name)} (${lacking.kind}, width ${lacking.width}), unlike this data`
    );
  }
}
