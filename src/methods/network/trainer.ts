import { deriveSeed } from '../../core/random.js';
import type { TensorSpec } from '../../core/tensor.js';
import { encodeRows } from '../../data/features/preprocess.js';
import { checkCutFits, parseCut } from '../../protocol/cut.js';
import { malformed } from '../../protocol/messages.js';
import type { Party, Trainer } from '../method.js';
import { checkTarget, preprocessFitter, readNetworkInputs } from './inputs.js';
import type { NetworkInputs } from './inputs.js';
import { NetworkLearner, completeSchedule } from './learner.js';
import type { FittedNetwork } from './learner.js';
import type { NetworkOptions } from './options.js';
import { EARLY_STOPPING, INITIAL_STATE } from './steps/loop.js';
import type { NetworkState } from './steps/loop.js';
import { needsSecret } from './steps/objective.js';

export async function prepareNetwork(party: Party<NetworkOptions>): Promise<Trainer<FittedNetwork, NetworkState>> {
  const inputs = await readNetworkInputs(party);
  const { options } = party;
  return {
    earlyStopping: EARLY_STOPPING,
    initialState: INITIAL_STATE,
    scalesLabels: options.preprocess !== 'none',
    needsSecret: needsSecret(options),
    // How long the leader works depends a little on its true labels.
    hidesTimes: options.labelEpsilon !== undefined,
    fingerprint: { model: inputs.modelFile?.digest, labelNoise: options.labelNoise || undefined },
    cut: inputs.cut,
    checkTarget: (target) => checkTarget(inputs, target),
    completeSchedule,
    agree({ seed }, peerCut) {
      const cut = inputs.cut ?? acceptCut(inputs, peerCut);
      const fitter = preprocessFitter(inputs, options.role === 'leader' ? cut : []);
      return {
        add: (table, trainRows) => fitter.add(table, trainRows),
        finish(table, sharedRows) {
          const preprocess = fitter.finish();
          const features = encodeRows(preprocess, table, sharedRows).digest();
          return { preprocess, cut, privateSeed: deriveSeed(seed, options.role, features).toString('hex') };
        },
      };
    },
    load: (plan, secret) => NetworkLearner.create(inputs, plan, secret),
  };
}

function acceptCut({ modelFile }: NetworkInputs, peerCut: unknown): TensorSpec[] {
  const cut = parseCut(peerCut);
  if (!cut) throw malformed('list of outputs');
  if (modelFile) checkCutFits(cut, modelFile.inputs);
  return cut;
}
