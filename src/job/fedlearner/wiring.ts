import { FedbridgeError } from '../../core/errors.js';
import type { TensorSpec } from '../../core/tensor.js';
import type { ModelFile } from '../../model/model-file.js';
import { checkOwnCut } from '../cut.js';
import { allRows } from '../source.js';
import type { Wiring } from '../store/trained-half.js';
import { announceTask, fitLabels, preprocessFitter } from '../training/inputs.js';
import type { Inputs } from '../training/inputs.js';
import { checkLogits } from '../training/objective.js';

/** With no handshake to name them, the leader receives the inputs that its data does not fill. */
function receivedInputs({ options, source }: Inputs, model: ModelFile): TensorSpec[] {
  const columns = source.first.schema.columns.map(({ name }) => name.toLowerCase());
  const isFilled = ({ name }: TensorSpec): boolean =>
    Object.hasOwn(options.input ?? {}, name) || columns.includes(name.toLowerCase());
  const unfilled = model.inputs.filter((input) => !isFilled(input));
  const isFirstTheData = unfilled.length === model.inputs.length && unfilled.length > 1 && columns.length > 0;
  const received = isFirstTheData ? unfilled.slice(1) : unfilled;
  if (received.length > 0) return checkOwnCut(received, model.name);
  throw new FedbridgeError(
    'INVALID_MODEL',
    `The data fills every input of ${model.name}, so none is left for the follower's output.`,
  );
}

/** Fits the preprocessing and the labels on this party's own data. Where the first block settles them, only it is read. */
export async function wireUp(inputs: Inputs): Promise<Wiring> {
  const { options, source } = inputs;
  const model = inputs.modelFile as ModelFile;
  const isLeader = options.role === 'leader';
  const isFirstEnough =
    options.preprocess === 'none' && (!isLeader || options.loss === 'bce' || options.loss === 'mse');
  const blockIds = isFirstEnough ? source.blockIds.slice(0, 1) : source.blockIds;
  const cut = inputs.cut ?? receivedInputs(inputs, model);
  const fitter = preprocessFitter(inputs, isLeader ? cut : []);
  const labels = isLeader ? await fitLabels(inputs, blockIds) : undefined;
  for (const id of options.preprocess === 'none' ? blockIds.slice(0, 1) : blockIds) {
    const table = await source.read(id);
    fitter.add(table, allRows(table));
    labels?.fitScale(table, allRows(table));
  }
  const target = labels?.finish();
  if (target) {
    announceTask(target, options);
    checkLogits(target, model);
  }
  return {
    preprocess: fitter.finish(),
    cut,
    target,
    idColumn: source.first.idColumn,
    labelColumn: source.first.labels?.column,
  };
}
