// Works out what a model file means for training: which nodes run, which initializers are trained, and what is wrong.
import { elementCount, floatTensor, type FloatTensor, type TensorSpec } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { DYNAMIC_BATCH_ADVICE, exportWarnings, parameterWarnings } from './export-warnings.js';
import { separateMergedWeights, separateStatistics, STATISTIC_SLOTS } from './export-repairs.js';
import { gradientFault, valuesReachedBackward, valuesWithGradient, varyingValues } from '../autodiff/gradient-flow.js';
import { markAsConstants } from './graph-signature.js';
import { lower } from './lowering.js';
import type { ModelFile } from './model-file.js';
import type { Model, Node, OnnxTensor } from '../format/messages.js';
import {
  namesOf,
  nodesNeededFor,
  numberAttribute,
  operatorOf,
  opsetOf,
  storedTensorsOf,
  usesByValue,
} from '../format/nodes.js';
import type { Use } from '../format/nodes.js';
import { DATA_TYPES, dtypeOf, isFloat, rawDataOf } from '../format/tensors.js';
import {
  checkPatterns,
  isGeneratedName,
  matches,
  initializerClassifier,
  type InitializerKind,
  type ParameterPatterns,
} from './parameters.js';
import type { Shape } from '../format/shapes.js';
import { findIndexRanges, type IndexRange } from './table-rows.js';
import { exportedInTrainingMode, inInferenceMode } from './training-mode.js';

const OLDEST_OPSET = 13;
/** An untrained tensor with more values than this is fed, so that no session holds a copy of it. */
const MAX_EMBEDDED_VALUES = 4096;

export type InitializerRole = 'dense' | 'table' | 'statistic' | 'frozen' | Exclude<InitializerKind, 'parameter'>;

/** An initializer that is fed to each run. */
export interface Weight {
  name: string;
  /** A placeholder never changes, but lies among the dense weights, where stored checkpoints have it. */
  kind: 'dense' | 'table' | 'statistic' | 'placeholder' | 'frozen';
  shape: Shape;
  /** Its float32 values in the file, where they need not be aligned. */
  initial: Uint8Array;
  /** Release 0.1 took this weight for a constant, so its checkpoints lack it. */
  isMissingFromOldState: boolean;
}

export function initialValues({ initial }: Weight): Float32Array {
  return new Float32Array(new Uint8Array(initial).buffer);
}

/** A copy of every weight as the file has it. */
export function initialWeights({ weights }: AnalyzedGraph): Map<string, FloatTensor> {
  return new Map([...weights].map(([name, weight]) => [name, floatTensor(weight.shape, initialValues(weight))]));
}

export interface AnalysisOptions extends ParameterPatterns {
  gradientInputs: string[];
  /** Leaves Dropout and BatchNormalization in the mode that the file gives them. */
  keepsExportedMode?: boolean;
}

/** What can be known of a model without running it. */
export interface AnalyzedGraph {
  name: string;
  inputs: TensorSpec[];
  outputs: TensorSpec[];
  gradientInputs: string[];
  /** The model that is saved: repaired, and in inference mode. */
  model: Model;
  /** The nodes to run, in inference mode. Constants are in `stored` instead. */
  nodes: Node[];
  stored: Map<string, OnnxTensor>;
  /** The role of each float32 initializer that is used. */
  roles: Map<string, InitializerRole>;
  weights: Map<string, Weight>;
  /** The first output of each node that training switches to training mode. */
  trainingNodes: Set<string>;
  /** The indices that each column may hold, for inputs that look up embeddings. */
  indexRanges: Map<string, IndexRange[] | undefined>;
  /** The values that a gradient passes through. */
  withGradient: Set<string>;
  /** The values that change from batch to batch. */
  varying: Set<string>;
  /** Initializers that the exporter had merged with others. */
  separated: string[];
  warnings: string[];
  /** Why its gradients cannot be derived. */
  fault: string | undefined;
}

function isStatisticUse({ node, slot }: Use): boolean {
  return operatorOf(node) === 'BatchNormalization' && STATISTIC_SLOTS.includes(slot);
}

/** False for a BatchNormalization that tracks no statistics: the graph computes them from the batch. */
function hasStoredStatistics(node: Node, fromData: ReadonlySet<string>): boolean {
  return operatorOf(node) === 'BatchNormalization' && !STATISTIC_SLOTS.some((slot) => fromData.has(node.inputs[slot]));
}

/** A BatchNormalization whose statistics are frozen stays in inference mode. */
function keepsStatistics({ inputs }: Node, { freeze, trainOnly }: ParameterPatterns): boolean {
  const isLeftOut = Boolean(trainOnly?.length) && !inputs.slice(1).some((name) => matches(trainOnly, name));
  return isLeftOut || STATISTIC_SLOTS.some((slot) => matches(freeze, inputs[slot]));
}

function trainingNodesOf(file: ModelFile, nodes: Node[], options: AnalysisOptions): Set<string> {
  if (options.keepsExportedMode) return exportedInTrainingMode(file.model.graph);
  const fromData = varyingValues(nodes, namesOf(file.inputs));
  const switched = nodes.filter(
    (node) =>
      operatorOf(node) === 'Dropout' || (hasStoredStatistics(node, fromData) && !keepsStatistics(node, options)),
  );
  return new Set(switched.map((node) => node.outputs[0]));
}

function assignRoles(
  model: Model,
  nodes: Node[],
  file: ModelFile,
  patterns: ParameterPatterns,
): Map<string, InitializerRole> {
  const uses = usesByValue(nodes);
  const fromData = varyingValues(nodes, namesOf(file.inputs));
  // No gradient goes to stored statistics, nor to what they are copied from.
  const withoutStatistics = (node: Node): Node =>
    hasStoredStatistics(node, fromData) ? { ...node, inputs: node.inputs.slice(0, STATISTIC_SLOTS[0]) } : node;
  const reachedBackward = valuesReachedBackward(nodes.map(withoutStatistics), namesOf(file.outputs));
  const classify = initializerClassifier(model);
  const isLookup = ({ node, slot }: Use): boolean =>
    operatorOf(node) === 'Gather' &&
    slot === 0 &&
    numberAttribute(node, 'axis', 0) === 0 &&
    fromData.has(node.inputs[1]);
  const roleOf = (tensor: OnnxTensor, name: string, own: Use[]): InitializerRole => {
    if (own.every(isStatisticUse)) return 'statistic';
    if (!reachedBackward.has(name)) return 'constant';
    const kind = matches(patterns.trainOnly, name) ? 'parameter' : classify(tensor, own);
    if (kind !== 'parameter' && kind !== 'placeholder') return kind;
    if (matches(patterns.freeze, name) || (patterns.trainOnly?.length && !matches(patterns.trainOnly, name)))
      return 'frozen';
    if (kind === 'placeholder') return kind;
    return own.every(isLookup) ? 'table' : 'dense';
  };
  const roles = new Map<string, InitializerRole>();
  for (const tensor of model.graph.initializers) {
    const { name = '', dataType } = tensor;
    const own = uses.get(name);
    if (own && dataType === DATA_TYPES.float32) roles.set(name, roleOf(tensor, name, own));
  }
  return roles;
}

function weightsOf(model: Model, roles: Map<string, InitializerRole>): Map<string, Weight> {
  const weights = new Map<string, Weight>();
  const uses = usesByValue(model.graph.nodes);
  const isInNewerLayer = ({ node }: Use): boolean => /^(LSTM|GRU|RNN|ConvTranspose)$/.test(operatorOf(node));
  for (const tensor of model.graph.initializers) {
    const { name = '', dims: shape } = tensor;
    const role = roles.get(name);
    const kind =
      role === 'dense' || role === 'table' || role === 'statistic' || role === 'placeholder' ? role : 'frozen';
    if (!role || (kind === 'frozen' && elementCount(shape) <= MAX_EMBEDDED_VALUES)) continue;
    const isMissingFromOldState = isGeneratedName(name) && (uses.get(name) ?? []).every(isInNewerLayer);
    weights.set(name, { name, kind, shape, isMissingFromOldState, initial: rawDataOf(tensor) ?? new Uint8Array() });
  }
  return weights;
}

function formatFault({ model, inputs, outputs }: ModelFile): string | undefined {
  const opset = opsetOf(model);
  if (opset < OLDEST_OPSET) return `it has opset ${opset}. Export it with opset_version=${OLDEST_OPSET} or later`;
  const otherFloat = [...inputs, ...outputs].find(({ dtype }) => isFloat(dtype) && dtype !== 'float32');
  const otherWeight = model.graph.initializers.find(({ dataType, dims }) => {
    return dims.length > 1 && ['float16', 'float64', undefined].includes(dtypeOf(dataType));
  });
  const name = (otherFloat ?? otherWeight)?.name;
  return name === undefined
    ? undefined
    : `${quoted(name)} is not float32. Export it after model.float(), from float32 inputs`;
}

export function analyzeGraph(file: ModelFile, options: AnalysisOptions): AnalyzedGraph {
  const { name, inputs, outputs } = file;
  const { gradientInputs } = options;
  const separate = separateStatistics(separateMergedWeights(file.model));
  const graph = { ...separate, nodes: separate.nodes.map(inInferenceMode) };
  const model = { ...file.model, graph };
  checkPatterns(options, namesOf(graph.initializers));

  const lowered = lower(model);
  const stored = storedTensorsOf(lowered);
  const nodes = nodesNeededFor(lowered.nodes, namesOf(outputs)).filter((node) => !stored.has(node.outputs[0]));

  const roles = assignRoles(model, nodes, file, options);
  const tensorsIn = (...wanted: (InitializerRole | undefined)[]): OnnxTensor[] =>
    graph.initializers.filter((tensor) => wanted.includes(roles.get(tensor.name ?? '')));
  const trained = tensorsIn('dense', 'table');
  const unasked = trained.filter(({ name = '' }) => !matches(options.trainOnly, name));
  const withGradient = valuesWithGradient(nodes, [...gradientInputs, ...namesOf(trained)], namesOf(outputs));
  const varying = varyingValues(nodes, namesOf([...inputs, ...trained]));
  return {
    ...{ name, inputs, outputs, gradientInputs, nodes, stored, roles, withGradient, varying },
    model: { ...model, graph: markAsConstants(graph, tensorsIn('placeholder')) },
    indexRanges: new Map(inputs.map((input) => [input.name, input.tableRows && findIndexRanges(lowered, input)])),
    weights: weightsOf(model, roles),
    trainingNodes: trainingNodesOf(file, nodes, options),
    separated: namesOf(graph.initializers.slice(file.model.graph.initializers.length)),
    warnings: [
      ...exportWarnings(model, trained, namesOf(tensorsIn('folded'))),
      ...parameterWarnings(model.graph, tensorsIn('dense', 'table', 'frozen'), unasked),
    ],
    fault: formatFault(file) ?? gradientFault(nodes, withGradient, varying),
  };
}

/** Why a model cannot be trained on batches, with what to do about it; undefined if it can. */
export function trainingFault({ inputs, gradientInputs, fault }: AnalyzedGraph): string | undefined {
  if (fault) return fault;
  if (inputs.length === 0) return 'it has no input. Export a model that takes the data';
  const fixed = inputs.find(({ shape }) => shape.length > 0);
  if (fixed && inputs.every(({ shape }) => shape[0] !== null)) {
    return `its batch size is fixed at ${fixed.shape[0]}. To take any, ${DYNAMIC_BATCH_ADVICE}`;
  }
  const whole = inputs.find(({ name, dtype }) => gradientInputs.includes(name) && dtype !== 'float32');
  return (
    whole && `the input ${quoted(whole.name)} is ${whole.dtype}, so it has no gradient to send back. Make it float32`
  );
}
