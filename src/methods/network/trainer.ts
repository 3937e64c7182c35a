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
import { digestLabels } from './privacy/labels-digest.js';
import { EARLY_STOPPING, INITIAL_STATE } from './steps/loop.js';
import type { NetworkState } from './steps/loop.js';
import { needsSecret } from './steps/objective.js';

export async function prepareNetwork(party: Party<NetworkOptions>): Promise<Trainer<FittedNetwork, NetworkState>> {
  const inputs = await readNetworkInputs(party);
  const { options } = party;
  const flipsLabels = options.labelEpsilon !== undefined;
  let labelsDigest: string | undefined;
  return {
    earlyStopping: EARLY_STOPPING,
    initialState: INITIAL_STATE,
    scalesLabels: options.preprocess !== 'none',
    flipsLabels,
    needsSecret: needsSecret(options),
    // How long the leader works depends a little on its true labels.
    hidesTimes: flipsLabels,
    fingerprint: { model: inputs.modelFile?.digest, labelNoise: options.labelNoise || undefined },
    cut: inputs.cut,
    async checkTarget(target) {
      checkTarget(inputs, target);
      if (flipsLabels) labelsDigest = await digestLabels(party.source);
    },
    completeSchedule,
    agree({ seed }, peerCut) {
      const cut = inputs.cut ?? acceptCut(inputs, peerCut);
      const fitter = preprocessFitter(inputs, options.role === 'leader' ? cut : []);
      return {
        add: (table, trainRows) => fitter.add(table, trainRows),
        finish(table, sharedRows) {
          const preprocess = fitter.finish();
          const features = encodeRows(preprocess, table, sharedRows).digest();
          const privateSeed = deriveSeed(seed, options.role, features).toString('hex');
          // The first release would pass over the digest, and go on with other flips.
          return {
            preprocess,
            cut,
            privateSeed,
            labelsDigest,
            formatVersion: labelsDigest ? 2 : preprocess.formatVersion,
          };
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
