import { Random } from '../core/random.js';
import { elementCount, floatTensor, type FloatTensor, type Tensors } from '../core/tensor.js';
import { initialValues, makeBlueprint, type Blueprint, type Weight } from './analysis/analyzed-graph.js';
import { checked, checkNamesKnown } from './execution/check-tensors.js';
import { Engine } from './execution/engine.js';
import { feedOutputGradients, gradientOf, inputGradients, tableGradient } from './training/gradients.js';
import { invalidModel, readModel, type ModelFile } from './analysis/model-file.js';
import { namesOf } from './format/nodes.js';
import type { Plan } from './execution/plan.js';
import type { Values } from './runtime/sessions.js';
import { drawMask } from './analysis/training-mode.js';

export interface ComputedGradients {
  outputs: Tensors;
  /** For each float32 input, unless an operator without a gradient rule stands between it and every weight. */
  inputGrads: Record<string, FloatTensor>;
  /** For each trainable initializer. */
  paramGrads: Record<string, FloatTensor>;
}

function blueprintOf(file: ModelFile): Blueprint {
  const withInputs = (gradientInputs: string[]): Blueprint =>
    makeBlueprint(file, { gradientInputs, keepsExportedMode: true });
  const floatInputs = namesOf(file.inputs.filter(({ dtype }) => dtype === 'float32'));
  let blueprint = withInputs(floatInputs);
  // Any operator may prepare the data of a model that has weights to train.
  if (blueprint.fault && blueprint.weights.size > 0)
    blueprint = withInputs(floatInputs.filter((name) => !withInputs([name]).fault));
  if (blueprint.fault) throw invalidModel(file.name, blueprint.fault);
  return blueprint;
}

function denseGradient(plan: Plan, values: Values, { name, kind, shape }: Weight): FloatTensor {
  if (kind !== 'table') return gradientOf(plan, values, name, shape);
  const sparse = tableGradient(plan, values, name, shape);
  const data = new Float32Array(elementCount(shape));
  const { width } = sparse;
  sparse.rows.forEach((row, at) => data.set(sparse.values.subarray(at * width, (at + 1) * width), row * width));
  return floatTensor(shape, data);
}

/**
 * Runs a model forward and backward once. Dropout and BatchNormalization run in the mode that the file gives them,
 * and an output that `outputGrads` leaves out counts as zero.
 */
export async function computeGradients(
  modelPath: string,
  inputs: Tensors,
  outputGrads: Tensors,
): Promise<ComputedGradients> {
  const blueprint = blueprintOf(await readModel(modelPath));
  checkNamesKnown(Object.keys(inputs), blueprint.inputs, 'input');
  const values: Values = new Map(
    blueprint.inputs.map((spec) => [spec.name, checked(spec, inputs[spec.name], 'input')]),
  );
  const weights: Values = new Map(
    [...blueprint.weights].map(([name, weight]) => [name, floatTensor(weight.shape, initialValues(weight))]),
  );
  const engine = new Engine(blueprint, 1);
  try {
    const plan = await engine.planFor(values, weights);
    for (const mask of plan.masks) values.set(mask.name, drawMask(mask, new Random(mask.name)));
    for (const stage of [plan.early, plan.forward]) await engine.runStage(stage, values, weights);
    feedOutputGradients(blueprint, plan, values, outputGrads);
    for (const stage of [plan.backward, plan.late]) await engine.runStage(stage, values, weights);
    const trained = [...blueprint.weights.values()].filter(({ kind }) => kind === 'dense' || kind === 'table');
    return {
      outputs: Object.fromEntries([...values].filter(([name]) => namesOf(blueprint.outputs).includes(name))),
      inputGrads: inputGradients(blueprint, plan, values),
      paramGrads: Object.fromEntries(trained.map((weight) => [weight.name, denseGradient(plan, values, weight)])),
    };
  } finally {
    await engine.runner.close();
  }
}
