import { publicError } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import type { TensorSpec } from '../../core/tensor.js';
import { encodeRows } from '../../data/features/preprocess.js';
import { mostWorkers } from '../../options/workers.js';
import { checkCutFits, parseCut } from '../../protocol/cut.js';
import { malformed } from '../../protocol/messages.js';
import type { Party, Trainer } from '../method.js';
import { checkTarget, preprocessFitter, readNetworkInputs } from './inputs.js';
import type { NetworkInputs } from './inputs.js';
import { NetworkLearner, completeSchedule } from './learner.js';
import type { FittedNetwork } from './learner.js';
import type { NetworkOptions } from './options.js';
import { digestLabels } from './privacy/labels-digest.js';
import { chooseSizes, describeSizes, sizingFeatures } from './sizing.js';
import { EARLY_STOPPING, INITIAL_STATE } from './steps/loop.js';
import type { NetworkState } from './steps/loop.js';
import { needsSecret } from './steps/objective.js';

const PIPELINED_WORKERS = 'pipelined workers';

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
    needsTypicalRow: true,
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
    features: [PIPELINED_WORKERS, ...sizingFeatures(options, inputs.modelFile)],
    agree(schedule, peerCut, features) {
      const { seed, batchSize, pipelineDepth } = completeSchedule(schedule);
      if (pipelineDepth > 1 && mostWorkers(options) > 1 && !features.includes(PIPELINED_WORKERS)) {
        throw publicError(
          'MISMATCH',
          '--pipeline-depth above 1 with --workers needs a later fedbridge on the other side. Upgrade it, or leave one of them out.',
        );
      }
      const cut = inputs.cut ?? acceptCut(inputs, peerCut);
      const fitter = preprocessFitter(inputs, options.role === 'leader' ? cut : []);
      return {
        add: (table, trainRows) => fitter.add(table, trainRows),
        finish(table, sharedRows, blocks) {
          const chosen = chooseSizes(features, blocks, batchSize);
          if (chosen) party.logger.info(describeSizes(chosen));
          const preprocess = fitter.finish();
          const digest = encodeRows(preprocess, table, sharedRows).digest();
          const privateSeed = deriveSeed(seed, options.role, digest).toString('hex');
          // The first release would pass over the labels' digest and what was chosen, and go on differently.
          return {
            preprocess,
            cut,
            privateSeed,
            labelsDigest,
            chosen,
            formatVersion: labelsDigest || chosen ? 2 : preprocess.formatVersion,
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
