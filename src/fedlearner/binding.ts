import { FedbridgeError } from '../core/errors.js';
import type { TensorSpec } from '../core/tensor.js';
import { fold } from '../data/read/cells.js';
import { fixedWidth, maskedInput } from '../data/features/input-columns.js';
import type { ModelFile } from '../onnx/analysis/model-file.js';
import { checkOwnCut } from '../protocol/cut.js';
import { allRows } from '../data/table/source.js';
import { columnsOf } from '../run/store/trained-half.js';
import type { InputBinding } from '../run/store/trained-half.js';
import { RowInspector, fitLabels } from '../methods/labels.js';
import { checkTarget, preprocessFitter } from '../methods/network/inputs.js';
import type { NetworkInputs } from '../methods/network/inputs.js';

/**
 * With no handshake to name them, the leader receives the inputs that its data does not fill. If neither a column's
 * name nor `--input` picks one, the data fills the first that the follower could not, since it is not float32. Failing
 * that, it fills the first that is as wide as it, or else the first.
 */
function receivedInputs({ options, source }: NetworkInputs, model: ModelFile): TensorSpec[] {
  const { schema } = source.first;
  const { columns } = schema;
  const isNamed = ({ name }: TensorSpec): boolean =>
    Object.hasOwn(options.input ?? {}, name) || columns.some((column) => fold(column.name) === fold(name));
  const inputs = model.inputs.filter((input) => !maskedInput(input, model.inputs, schema, options.input ?? {}));
  let received = inputs.filter((input) => !isNamed(input));
  if (received.length === inputs.length && received.length > 1 && columns.length > 0) {
    const dataWidth = columns.reduce((sum, { width }) => sum + width, 0);
    const filled =
      received.find(({ dtype }) => dtype !== 'float32') ??
      received.find((input) => fixedWidth(input) === dataWidth) ??
      received[0];
    received = received.filter((input) => input !== filled);
  }
  if (received.length > 0) return checkOwnCut(received, model.name);
  throw new FedbridgeError(
    'INVALID_MODEL',
    `The data fills every input of ${model.name}, so none is left for the follower's output.`,
  );
}

/** Fits the preprocessing and the labels on this party's own data. Where the first block settles them, only it is read. */
export async function fitBinding(inputs: NetworkInputs): Promise<InputBinding> {
  const { options, source } = inputs;
  const model = inputs.modelFile as ModelFile;
  const isLeader = options.role === 'leader';
  const isFirstEnough =
    options.preprocess === 'none' && (!isLeader || options.loss === 'bce' || options.loss === 'mse');
  const blockIds = isFirstEnough ? [source.firstId] : source.blockIds;
  const cut = inputs.cut ?? receivedInputs(inputs, model);
  const fitter = preprocessFitter(inputs, isLeader ? cut : []);
  const handling = { scalesLabels: options.preprocess !== 'none', flipsLabels: options.labelEpsilon !== undefined };
  const labels = isLeader ? await fitLabels(inputs, handling, blockIds) : undefined;
  const fittedIds = options.preprocess === 'none' ? [source.firstId] : blockIds;
  // One block among many need not be like the rest.
  const inspector =
    fittedIds.length === source.blockIds.length ? new RowInspector(inputs, labels?.finish()) : undefined;
  for (const id of fittedIds) {
    const table = await source.read(id);
    const rows = allRows(table);
    fitter.add(table, rows);
    labels?.fitScale(table, rows);
    inspector?.add(table, rows);
  }
  const target = labels?.finish();
  if (target) checkTarget(inputs, target);
  labels?.warnOfStrayLabels(inputs.logger);
  return {
    preprocess: fitter.finish(),
    cut,
    target,
    profile: inspector?.finish(),
    ...columnsOf(source.first),
  };
}
