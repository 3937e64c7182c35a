// A party's own data and model, read and checked before it waits for anyone.
import { packagePath } from '../../core/package-path.js';
import { deriveSeed } from '../../core/random.js';
import { bytesOf } from '../../core/tensor.js';
import type { TensorSpec } from '../../core/tensor.js';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { formatCount, quoted } from '../../core/text.js';
import { columnsOfInputs } from '../../data/features/input-columns.js';
import { PreprocessFitter } from '../../data/features/preprocess.js';
import type { Table } from '../../data/table/table.js';
import { TargetFitter } from '../../data/features/target.js';
import type { Target } from '../../data/features/target.js';
import { readModel } from '../../onnx/analysis/model-file.js';
import type { ModelFile } from '../../onnx/analysis/model-file.js';
import { CUT_WIDTH } from '../../methods/network/built-in.js';
import { TrainableModel } from '../../onnx/trainable-model.js';
import { idsOf } from '../align.js';
import { checkOwnCut } from '../../protocol/cut.js';
import { loggerOf, runDirectoryOf } from '../options.js';
import type { TrainOptions } from '../options.js';
import { Source } from '../../data/table/source.js';
import { isModelOf } from '../../run/store/files.js';

export const BUILT_IN_CUT: TensorSpec = { name: 'activation', dtype: 'float32', shape: [null, CUT_WIDTH] };

export interface Inputs {
  options: TrainOptions;
  source: Source;
  /** Absent for the built-in network. */
  modelFile?: ModelFile;
  /** What the follower sends. The leader learns it in the handshake. */
  cut?: TensorSpec[];
}

export async function readInputs(options: TrainOptions): Promise<Inputs> {
  const { role, data, model } = options;
  const logger = loggerOf(options);
  for (const dir of [runDirectoryOf(options), options.exportPath]) {
    if (model === undefined || dir === undefined || !(await isModelOf(dir, model))) continue;
    throw invalidArgument(
      `The run would overwrite --model ${model}. Copy it elsewhere, or write to another directory.`,
    );
  }
  if (data === undefined) logger.info('No --data was given, so this party trains on the bundled example.');
  const source = await Source.open(
    data ?? packagePath(`models/${role}.csv`),
    {
      ...options,
      labelColumn: role === 'leader' ? (options.labelColumn ?? 'label') : undefined,
      duplicates: options.duplicates ?? (options.align === 'ordered' ? 'keep' : 'refuse'),
      idOptional: options.align === 'ordered' && options.idColumn === undefined,
    },
    options.wildcard,
  );
  const { first, blockIds, layout } = source;
  const size = layout === 'file' ? `${formatCount(first.rowCount)} rows` : `${formatCount(blockIds.length)} blocks`;
  if (data !== undefined)
    logger.info(`Read ${size} with ${formatCount(first.schema.columns.length)} feature columns from ${data}.`);

  const modelFile = model === undefined ? undefined : await readModel(model);
  const outputs = modelFile ? await tryModel(modelFile, options) : [BUILT_IN_CUT];
  const inputs = {
    options,
    source,
    modelFile,
    cut: role === 'follower' ? checkOwnCut(outputs, model ?? '') : undefined,
  };
  if (role === 'follower' && first.schema.columns.length === 0) {
    throw new FedbridgeError('INVALID_DATA', `${first.path} has no feature column. The follower needs at least one.`);
  }
  if (role === 'follower' || !modelFile) preprocessFitter(inputs, []);
  else checkMapping(first, modelFile, options);
  return inputs;
}

/** Which of the leader's inputs come from its data is known only with the follower, but `--input` can be checked now. */
function checkMapping({ schema }: Table, { inputs }: ModelFile, { input }: TrainOptions): void {
  columnsOfInputs(schema, inputs, { ...Object.fromEntries(inputs.map(({ name }) => [name, []])), ...input });
}

/** Loads the model once, so that an operator without a gradient is named now. Resolves to its outputs. */
async function tryModel(file: ModelFile, { role, freeze, trainOnly, logger }: TrainOptions): Promise<TensorSpec[]> {
  if (role === 'leader' && file.outputs.length > 1) {
    const names = file.outputs.map(({ name }) => quoted(name)).join(', ');
    throw new FedbridgeError(
      'INVALID_MODEL',
      `The leader's model must have one output, its logits, but ${file.name} has ${names}.`,
    );
  }
  const model = await TrainableModel.load(file, { freeze, trainOnly, logger });
  await model.close();
  return model.outputs;
}

/** `received` are the inputs of the leader's model that do not come from its data. */
export function preprocessFitter(
  { options, source, modelFile }: Inputs,
  received: readonly TensorSpec[],
): PreprocessFitter {
  const inputs = modelFile?.inputs.filter(({ name }) => !received.some((spec) => spec.name === name));
  return new PreprocessFitter(source.first.schema, {
    mode: options.preprocess ?? 'auto',
    inputs,
    mapping: options.input,
  });
}

/** Learns the task from the labels of these blocks. */
export async function fitLabels({ options, source }: Inputs, blockIds = source.blockIds): Promise<TargetFitter> {
  const { loss = 'auto', positiveLabel, preprocess } = options;
  const fitter = new TargetFitter({ loss, positiveLabel, scale: preprocess !== 'none' });
  const idHashes: BigUint64Array[] = [];
  for (const id of blockIds) {
    const table = await source.read(id);
    if (options.labelEpsilon !== undefined)
      idHashes.push(BigUint64Array.from(idsOf(table), (text) => deriveSeed(text).readBigUInt64LE()));
    fitter.add(table);
  }
  checkIdsForFlips(idHashes, source.path);
  return fitter;
}

/** Rows with one id would flip together, which would show the follower whether their labels are equal. */
function checkIdsForFlips(hashes: BigUint64Array[], path: string): void {
  const all = new BigUint64Array(new Uint8Array(Buffer.concat(hashes.map(bytesOf))).buffer).sort();
  if (all.every((hash, at) => hash !== all[at - 1])) return;
  throw invalidArgument(
    `--label-epsilon flips each label by its id, and ${path} repeats an id. Give each row an id of its own.`,
  );
}

/** Refuses the flags that do not suit the task, and says what the task is. */
export function announceTask({ loss, classes = [] }: Target, options: TrainOptions): void {
  if (options.labelEpsilon !== undefined && loss === 'mse') {
    throw invalidArgument(
      '--label-epsilon flips classes, and these labels are amounts. Use --label-noise for regression.',
    );
  }
  if (options.positiveWeight !== undefined && loss !== 'bce') {
    throw invalidArgument(`--positive-weight is for the loss bce, and these labels call for ${loss}.`);
  }
  const tasks = {
    bce: `two classes, of which ${quoted(classes[1] ?? '')} is the positive one`,
    ce: `${classes.length} classes`,
    mse: 'amounts',
  };
  loggerOf(options).info(`The labels are ${tasks[loss]}, so the loss is ${loss}.`);
}
