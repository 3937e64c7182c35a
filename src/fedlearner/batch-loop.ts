// One worker's steps with its peer, an iteration a batch.
import { SOLO } from '../cluster/team.js';
import { floatTensor } from '../core/tensor.js';
import type { Tensors } from '../core/tensor.js';
import type { Bridge } from '../link/connect.js';
import type { NetworkInputs } from '../methods/network/inputs.js';
import { Objective } from '../methods/network/steps/objective.js';
import { followerFinish, followerSend, leaderStep } from '../methods/network/steps/steps.js';
import type { StepDependencies } from '../methods/network/steps/steps.js';
import type { TrainableModel } from '../onnx/trainable-model.js';
import { mostWorkers } from '../options/workers.js';
import { Cut } from '../protocol/cut.js';
import { receiveLogitsIn, sendActivationsIn } from '../protocol/joint-inference.js';
import type { Recorder } from '../run/training/recorder.js';
import { verifyExampleIds } from './blocks/example-ids.js';
import { recordBatches } from './blocks/record-stream.js';
import type { Records } from './blocks/record-stream.js';
import type { CallMaster, RunState, WorkerTotals } from './workers/calls.js';
import { Replica } from './workers/shared-weights.js';

export interface BatchRun {
  inputs: NetworkInputs;
  state: RunState & { step: number };
  /** With several workers, this one's copy. */
  model: TrainableModel;
  call: CallMaster;
  recorder: Recorder;
}

/**
 * Trains or evaluates. Fedlearner starts an iteration before it knows whether a batch follows, so the one after the
 * last batch is left open, and closing the bridge commits it.
 */
export async function runBatches(bridge: Bridge, run: BatchRun): Promise<WorkerTotals> {
  const { inputs, state, model, call, recorder } = run;
  const { options } = inputs;
  const { preprocess, cut, target } = state.binding;
  const workerCount = mostWorkers(options);
  const secret = state.secret === undefined ? undefined : Buffer.from(state.secret, 'hex');
  const objective = target && new Objective(target, options, secret, state.labelsDigest);
  const replica = workerCount > 1 ? new Replica(model, workerCount) : undefined;
  const bytes = { sent: 0, received: 0 };
  const context = {
    exchange: bridge,
    cut: new Cut(bridge, cut, 'none', bytes),
    model,
    team: replica ?? SOLO,
    recorder,
  };
  const batches = recordBatches(bridge, inputs, {
    preprocess,
    readLabels: objective?.readLabels,
    takeBlock: async (offered) => (await call('block', { offered })).value,
  });

  async function train(records: Records, step: number, verified?: Promise<void>): Promise<number | undefined> {
    // The number decides the label noise, which no two batches may share.
    const batchNumber = replica ? step * workerCount + (options.workerRank ?? 0) : step;
    if (objective) return leaderStep({ objective, ...context }, records, 1, batchNumber);
    const inFlight = await followerSend(context, await model.forward(records.inputs), records);
    await followerFinish(context, Object.assign(inFlight, { control: verified }), 1);
    return undefined;
  }

  let step = state.step + 1;
  await bridge.start();
  for await (const records of batches) {
    const { rowCount: rows, epoch, epochFraction, turn } = records;
    const verified = options.verifyExampleIds ? verifyExampleIds(bridge, options.role, records.ids, step) : undefined;
    const evaluated = options.mode === 'eval' ? await evaluate(context, records) : undefined;
    const loss = evaluated ? undefined : await train(records, step, verified);
    await verified;
    await bridge.start();
    const answer = await call('step', { rows, epoch, epochFraction, turn, loss }, evaluated ?? replica?.gradients);
    if (!evaluated) replica?.adopt(answer.tensors);
    step = answer.value.step + 1;
  }
  const { roundTripMs, reconnects } = bridge.state();
  return { bytes, roundTripMs, reconnects, leak: objective?.leak?.finishEpoch() };
}

/** Resolves to the leader's logits and labels. */
async function evaluate(context: StepDependencies, records: Records): Promise<Tensors> {
  if (!records.labels) {
    await sendActivationsIn(context, await context.model.infer(records.inputs));
    return {};
  }
  const logits = await context.recorder.stopwatch.waitFor(receiveLogitsIn(context, records));
  return { logits, labels: floatTensor([records.rowCount], records.labels.actual) };
}
