// A party's own model and labels, checked against its data before it waits for anyone.
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { elementCount, formatShape } from '../../core/tensor.js';
import type { TensorSpec } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { columnsOfInputs } from '../../data/features/input-columns.js';
import { NewCategories } from '../../data/features/new-categories.js';
import { PreprocessFitter } from '../../data/features/preprocess.js';
import type { Target } from '../../data/features/target.js';
import { outputWidth } from '../../metrics/scores.js';
import { probabilityWarning } from '../../onnx/analysis/export-warnings.js';
import { readModel } from '../../onnx/analysis/model-file.js';
import type { ModelFile } from '../../onnx/analysis/model-file.js';
import { TrainableModel } from '../../onnx/trainable-model.js';
import { runDirectoryOf } from '../../options/training.js';
import { checkOwnCut } from '../../protocol/cut.js';
import { isModelOf, RUN_FILES } from '../../run/store/files.js';
import type { Party } from '../method.js';
import { CUT_WIDTH } from './built-in.js';
import { grownPreprocess, isBuiltIn } from './grow.js';
import type { NetworkOptions } from './options.js';

export interface NetworkInputs extends Party<NetworkOptions> {
  /** Absent for the built-in network. */
  modelFile?: ModelFile;
  /** What the follower sends. The leader learns it in the handshake. */
  cut?: TensorSpec[];
}

export async function readNetworkInputs(party: Party<NetworkOptions>): Promise<NetworkInputs> {
  const { role, freeze, trainOnly, input, hidden, cutWidth } = party.options;
  if (party.options.model !== undefined && (hidden || cutWidth)) {
    throw invalidArgument(
      `${hidden ? '--hidden' : '--cut-width'} sizes the built-in network. Leave it out, or leave out --model.`,
    );
  }
  const { previous } = party;
  if (previous && party.options.model !== undefined)
    throw invalidArgument('--init-from starts from the model of that run, so leave out --model.');
  const model = previous?.modelPath ?? party.options.model;
  if (model === undefined && (freeze?.length || trainOnly?.length)) {
    throw invalidArgument(
      `${freeze?.length ? '--freeze' : '--train-only'} names the weights of a model. Give --model too.`,
    );
  }
  const modelFile = model === undefined ? undefined : await readOwnModel(model, party.options);
  const builtInCut: TensorSpec = { name: 'activation', dtype: 'float32', shape: [null, cutWidth ?? CUT_WIDTH] };
  const outputs = modelFile ? await tryModel(modelFile, party) : [builtInCut];
  const inputs = { ...party, modelFile, cut: role === 'follower' ? checkOwnCut(outputs, model ?? '') : undefined };
  if (previous && modelFile) {
    checkSizesKept(modelFile, party.options);
    return inputs;
  }
  if (modelFile) await warnOfRefitting(modelFile, party);
  if (role === 'follower' || !modelFile) preprocessFitter(inputs, []);
  else {
    // Which of the leader's inputs come from its data is known only with the follower, but `--input` can be checked now.
    const unmapped = Object.fromEntries(modelFile.inputs.map(({ name }) => [name, []]));
    columnsOfInputs(party.source.first.schema, modelFile.inputs, { ...unmapped, ...input });
  }
  return inputs;
}

/** Last month's command may be given again, but it cannot resize the model that it starts from. */
function checkSizesKept({ model, outputs }: ModelFile, { hidden, cutWidth }: NetworkOptions): void {
  const layers = model.graph.initializers.filter(({ name = '' }) => /^hidden\d*\.weight$/.test(name));
  const isResized = hidden && hidden.join() !== layers.map(({ dims }) => dims[0]).join();
  if (isResized || (cutWidth && cutWidth !== outputs[0].shape[1]))
    throw invalidArgument(
      `The model in --init-from has another size, so leave out ${isResized ? '--hidden' : '--cut-width'}.`,
    );
}

/** Under `--preprocess none` nothing is fitted, so a trained model's inputs keep their meaning. */
async function warnOfRefitting(file: ModelFile, { options, logger }: Party<NetworkOptions>): Promise<void> {
  const dir = dirname(file.name);
  const isOfRun = (await isModelOf(dir, file.name)) && existsSync(join(dir, RUN_FILES.preprocess));
  if (options.preprocess === 'none' || !(isOfRun || isBuiltIn(file))) return;
  logger.warn(
    `--model ${file.name} was trained by fedbridge, but this run fits its encodings anew, so its weights may land on ` +
      `other categories and scales. To go on from that run, give --init-from ${isOfRun ? dir : 'with its directory'} instead.`,
  );
}

async function readOwnModel(path: string, options: NetworkOptions): Promise<ModelFile> {
  for (const dir of [runDirectoryOf(options), options.exportPath]) {
    if (dir === undefined || !(await isModelOf(dir, path))) continue;
    throw invalidArgument(`The run would overwrite --model ${path}. Copy it elsewhere, or write to another directory.`);
  }
  return readModel(path);
}

/** Loads the model once, so that an operator without a gradient is named now. Resolves to its outputs. */
async function tryModel(file: ModelFile, { options, logger }: Party<NetworkOptions>): Promise<TensorSpec[]> {
  const { role, freeze, trainOnly, signal } = options;
  if (role === 'leader' && file.outputs.length > 1) {
    const names = file.outputs.map(({ name }) => quoted(name)).join(', ');
    throw new FedbridgeError(
      'INVALID_MODEL',
      `The leader's model must have one output, its logits, but ${file.name} has ${names}.`,
    );
  }
  const model = await TrainableModel.load(file, { freeze, trainOnly, logger, signal });
  await model.close();
  return model.outputs;
}

/** `received` are the inputs of the leader's model that do not come from its data. */
export function preprocessFitter(
  { options, source, modelFile, previous, logger }: NetworkInputs,
  received: readonly TensorSpec[],
): Pick<PreprocessFitter, 'add' | 'finish'> {
  if (previous && modelFile) {
    const found = new NewCategories(previous.preprocess);
    return {
      add: (table, rows) => found.add(table, rows),
      finish: () => grownPreprocess(previous.preprocess, modelFile, found, logger),
    };
  }
  const inputs = modelFile?.inputs.filter(({ name }) => !received.some((spec) => spec.name === name));
  return new PreprocessFitter(source.first.schema, {
    mode: options.preprocess ?? 'auto',
    inputs,
    mapping: options.input,
    listPadding: options.listPadding,
  });
}

export function checkTarget({ options, modelFile, logger }: NetworkInputs, target: Target): void {
  if (options.labelEpsilon !== undefined && target.loss === 'mse') {
    throw invalidArgument(
      '--label-epsilon flips classes, and these labels are amounts. Use --label-noise for regression.',
    );
  }
  if (!modelFile) return;
  checkLogits(target, modelFile);
  const warning = target.loss !== 'mse' && probabilityWarning(modelFile.model);
  if (warning) logger.warn(`In the model ${modelFile.name}, ${warning}.`);
}

function checkLogits(target: Target, { name, outputs: [{ shape }] }: ModelFile): void {
  const width = outputWidth(target);
  if (shape.slice(1).includes(null) || elementCount(shape.slice(1) as number[]) === width) return;
  const needs = `the loss ${target.loss} needs ${width} for each row with these labels`;
  throw new FedbridgeError(
    'INVALID_MODEL',
    `${name} gives logits of ${formatShape(shape)}, and ${needs}. Change its last layer, or --loss.`,
  );
}
