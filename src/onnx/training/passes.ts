import { invalidArgument } from '../../core/errors.js';
import type { Tensors, TensorSpec } from '../../core/tensor.js';
import type { CompiledStep } from '../execution/compiled-step.js';
import { copyOf, type Value, type Values } from '../runtime/sessions.js';
import { asTensors, type WeightStore, type WeightVersion } from './weight-store.js';

/** One batch on its way from `forward` through `backward` to `step`. */
export interface Pass {
  readonly outputs: Tensors;
}

export interface PassState {
  compiled?: CompiledStep;
  /** The inputs, and everything computed so far that a later stage reads. */
  values: Values;
  version: WeightVersion;
  isBackwardDone: boolean;
}

const VALUE_PREFIX = 'value/';

/** The passes in flight. One that its caller forgets is simply collected. */
export class PassTable {
  private states = new WeakMap<Pass, PassState>();

  constructor(
    private readonly store: WeightStore,
    private readonly outputs: readonly TensorSpec[],
  ) {}

  add(state: PassState): Pass {
    const pass = {
      outputs: Object.fromEntries(this.outputs.map(({ name }) => [name, state.values.get(name) as Value])),
    };
    state.version.passCount++;
    this.states.set(pass, state);
    return pass;
  }

  get(pass: Pass): PassState {
    const state = this.states.get(pass);
    if (state) return state;
    throw invalidArgument('This pass has ended, or belongs to another model. Call forward for a new one.');
  }

  end(pass: Pass): void {
    this.get(pass).version.passCount--;
    this.states.delete(pass);
  }

  dropAll(): void {
    this.states = new WeakMap();
  }

  save(pass: Pass): Tensors {
    const { values, version, isBackwardDone } = this.get(pass);
    return {
      ...asTensors({ dense: version.dense, statistics: version.statistics }),
      isBackwardDone: { dtype: 'bool', shape: [], data: Uint8Array.of(Number(isBackwardDone)) },
      ...Object.fromEntries([...values].map(([name, value]) => [VALUE_PREFIX + name, value])),
    };
  }

  restore(tensors: Tensors): Pass {
    const values: Values = new Map();
    for (const [key, tensor] of Object.entries(tensors as Record<string, Value>)) {
      if (key.startsWith(VALUE_PREFIX))
        values.set(key.slice(VALUE_PREFIX.length), { ...tensor, data: copyOf(tensor.data) });
    }
    const isBackwardDone = tensors.isBackwardDone?.data[0] === 1;
    return this.add({ values, version: this.store.savedVersion(tensors), isBackwardDone });
  }
}
