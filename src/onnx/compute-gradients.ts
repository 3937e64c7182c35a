import { Random } from '../core/random.js';
import { elementCount, floatTensor, type FloatTensor, type Tensors } from '../core/tensor.js';
import { initialWeights, analyzeGraph, type AnalyzedGraph, type Weight } from './analysis/analyzed-graph.js';
import { checkAgainstSpec, checkNamesKnown } from './execution/checks.js';
import { Executor } from './execution/executor.js';
import { feedOutputGradients, gradientOf, inputGradients, tableGradient } from './training/gradients.js';
import { invalidModel, readModel, type ModelFile } from './analysis/model-file.js';
import { namesOf } from './format/nodes.js';
import type { CompiledStep } from './execution/compiled-step.js';
import type { Values } from './runtime/sessions.js';
import { drawMask } from './analysis/training-mode.js';

export interface ComputedGradients {
  outputs: Tensors;
  /** For each float32 input, unless an operator without a gradient rule stands between it and every weight. */
  inputGrads: Record<string, FloatTensor>;
  /** For each trainable initializer. */
  paramGrads: Record<string, FloatTensor>;
}

function analyzeForGradients(file: ModelFile): AnalyzedGraph {
  const withInputs = (gradientInputs: string[]): AnalyzedGraph =>
    analyzeGraph(file, { gradientInputs, keepsExportedMode: true });
  const floatInputs = namesOf(file.inputs.filter(({ dtype }) => dtype === 'float32'));
  let analyzed = withInputs(floatInputs);
  // Any operator may prepare the data of a model that has weights to train.
  if (analyzed.fault && analyzed.weights.size > 0)
    analyzed = withInputs(floatInputs.filter((name) => !withInputs([name]).fault));
  if (analyzed.fault) throw invalidModel(file.name, analyzed.fault);
  return analyzed;
}

function denseGradient(compiled: CompiledStep, values: Values, { name, kind, shape }: Weight): FloatTensor {
  if (kind !== 'table') return gradientOf(compiled, values, name, shape);
  const sparse = tableGradient(compiled, values, name, shape);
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
  const analyzed = analyzeForGradients(await readModel(modelPath));
  checkNamesKnown(Object.keys(inputs), analyzed.inputs, 'input');
  const values: Values = new Map(
    analyzed.inputs.map((spec) => [spec.name, checkAgainstSpec(spec, inputs[spec.name], 'input')]),
  );
  const weights = initialWeights(analyzed);
  const executor = new Executor(analyzed);
  try {
    const compiled = await executor.compileFor(values, weights);
    for (const mask of compiled.masks) values.set(mask.name, drawMask(mask, new Random(mask.name)));
    for (const stage of [compiled.early, compiled.forward]) await executor.runStage(stage, values, weights);
    feedOutputGradients(analyzed, compiled, values, outputGrads);
    for (const stage of [compiled.backward, compiled.late]) await executor.runStage(stage, values, weights);
    const trained = [...analyzed.weights.values()].filter(({ kind }) => kind === 'dense' || kind === 'table');
    return {
      outputs: Object.fromEntries([...values].filter(([name]) => namesOf(analyzed.outputs).includes(name))),
      inputGrads: inputGradients(analyzed, compiled, values),
      paramGrads: Object.fromEntries(trained.map((weight) => [weight.name, denseGradient(compiled, values, weight)])),
    };
  } finally {
    await executor.runner.close();
  }
}
