// One worker's whole part: it joins its master, takes its steps, and closes the link to its peer.
import type { Assignment } from '../cluster/notices.js';
import { workerLink } from '../cluster/settings.js';
import type { ClusterSettings } from '../cluster/settings.js';
import { FedbridgeError, invalidArgument, toFedbridgeError } from '../core/errors.js';
import { deriveSeed } from '../core/random.js';
import { flagOf } from '../core/text.js';
import { digestRows } from '../data/table/digest-rows.js';
import { Bridge } from '../link/connect.js';
import type { Party } from '../methods/method.js';
import { readNetworkInputs } from '../methods/network/inputs.js';
import type { NetworkInputs } from '../methods/network/inputs.js';
import { completeSchedule, loadModel } from '../methods/network/learner.js';
import type { NetworkSchedule } from '../methods/network/learner.js';
import { NETWORK_OPTIONS } from '../methods/network/options.js';
import { decodeModel } from '../onnx/format/messages.js';
import type { TrainableModel } from '../onnx/trainable-model.js';
import { TRAINING_OPTIONS } from '../options/training.js';
import type { JobContext } from '../run/context.js';
import type { InputBinding } from '../run/store/trained-half.js';
import { startingProgress } from '../run/training/progress.js';
import { Recorder } from '../run/training/recorder.js';
import { scheduleFrom } from '../run/training/schedule.js';
import { runBatches } from './batch-loop.js';
import { closeAfterLastStep, lastTensors } from './ending.js';
import { blockAcceptor, withFedlearnerDefaults } from './options.js';
import { callsOver } from './workers/calls.js';
import type { CallMaster } from './workers/calls.js';
import { UNTIL_DISMISSED_MS } from './workers/serve-ranks.js';

export const OPTIONS = { ...TRAINING_OPTIONS, ...NETWORK_OPTIONS };

export function scheduleOf({ options }: NetworkInputs, { target }: InputBinding): NetworkSchedule {
  return completeSchedule(scheduleFrom(OPTIONS, { ...options, loss: target?.loss }));
}

/** What a party's workers must have alike. Everything else is rank 0's to decide. */
export function sharedSettings({ options, modelFile, source }: NetworkInputs): Record<string, unknown> {
  const {
    batchSize,
    mode = 'train',
    freeze,
    trainOnly,
    labelColumn,
    labelNoise,
    labelEpsilon,
    positiveWeight,
  } = options;
  const data = deriveSeed(JSON.stringify([source.blockIds, source.first.schema])).toString('hex');
  const ofLabels = { labelColumn, labelNoise, labelEpsilon, positiveWeight };
  return { model: modelFile?.digest, data, batchSize, mode, freeze, trainOnly, ...ofLabels };
}

/** Rank 0's own model, or with a rank a worker's copy of it. */
export function loadHalf(inputs: NetworkInputs, binding: InputBinding, rank?: number): Promise<TrainableModel> {
  const schedule = scheduleOf(inputs, binding);
  const seedParts = [schedule.seed, digestRows(inputs.source.first), ...(rank ? [rank] : [])];
  // A copy's own updates are overwritten, so it takes the optimizer that keeps no state.
  const options = rank === undefined ? inputs.options : { ...inputs.options, optimizer: 'sgd' as const };
  const privateSeed = deriveSeed(...seedParts).toString('hex');
  return loadModel({ ...inputs, options }, { ...binding, privateSeed }, schedule);
}

export interface WorkerParts {
  inputs: NetworkInputs;
  rank: number;
  call: CallMaster;
  recorder: Recorder;
  /** A party's only worker trains the master's model itself. */
  model?: TrainableModel;
}

export async function work(peer: Bridge, { inputs, rank, call, recorder, model: given }: WorkerParts): Promise<void> {
  const { value: state, tensors: weights } = await call('join', null);
  for (const [name, value] of Object.entries(sharedSettings(inputs))) {
    if (JSON.stringify(value) === JSON.stringify(state.settings[name])) continue;
    throw invalidArgument(`Rank ${rank} differs from rank 0 in ${flagOf(name)}. Give all workers the same.`);
  }
  const model = given ?? (await loadHalf(inputs, state.binding, rank));
  try {
    if (!given) model.setWeights(weights);
    const totals = await runBatches(peer, { inputs, state, model, call, recorder });
    // As in Fedlearner, only rank 0 sends them, and it does not wait for the other ranks.
    const { sendAtEnd, mode } = inputs.options;
    const sends = sendAtEnd && rank === 0 && mode !== 'eval';
    const peerFault = await closeAfterLastStep(peer, sends ? lastTensors(sendAtEnd, decodeModel(model.toBytes())) : {});
    await call('finish', { ...totals, peerFault });
  } finally {
    if (!given) await model.close();
  }
}

/** Connects, and does work that closes the link itself. A fault in that close has been reported by then. */
export async function withFedlearnerPeer(
  party: Party,
  context: JobContext,
  link: { signal: AbortSignal; startTimeoutMs?: number },
  task: (peer: Bridge) => Promise<void>,
): Promise<void> {
  let isDone = false;
  const options = { ...link, protocol: 'fedlearner', acceptBlock: blockAcceptor(party) } as const;
  try {
    await context.withPeer((peer) => task(peer).then(() => (isDone = true)), { link: () => options });
  } catch (caught) {
    if (!isDone) throw caught;
  }
}

/** One assignment of a rank above 0. It calls its master only once it has its peer, so no block waits for a pair. */
export async function workAsLaterRank(
  party: Party,
  context: JobContext,
  cluster: ClusterSettings,
  { key, members }: Assignment,
  signal: AbortSignal,
): Promise<void> {
  const inputs = { ...(await readNetworkInputs(party)), options: withFedlearnerDefaults(party.options) };
  await withFedlearnerPeer(party, context, { signal, startTimeoutMs: UNTIL_DISMISSED_MS }, async (peer) => {
    const master = await Bridge.connect(workerLink(cluster, { listen: members[0].address }, key, signal));
    try {
      const recorder = new Recorder(startingProgress());
      await work(peer, { inputs, rank: cluster.rank, call: callsOver(master), recorder });
      await master.close().catch(() => {});
    } catch (caught) {
      // A fault of this worker's own reaches rank 0 as a report, which ends the job. The signal then drops the link.
      const { code, message } = toFedbridgeError(caught);
      if (code === 'PEER_LOST') await master.fail(new FedbridgeError(code, message));
      throw caught;
    }
  });
}
