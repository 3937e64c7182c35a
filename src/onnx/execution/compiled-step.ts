import type { AnalyzedGraph } from '../analysis/analyzed-graph.js';
import { differentiate, type BackwardGraph } from '../autodiff/differentiate.js';
import { GraphBuilder } from '../format/graph-builder.js';
import { namesOf, nodesNeededFor, valuesReachedFrom } from '../format/nodes.js';
import { cutIntoStages, type ModelHeader, type ProgramContext } from './programs.js';
import { BACKWARD_OPSET, BackwardBuilder } from '../autodiff/rules/backward-builder.js';
import { isSingular } from '../autodiff/rules/table.js';
import type { Program } from '../runtime/sessions.js';
import type { Trace } from '../format/trace.js';
import { inTrainingMode, type DropoutMask, type StatisticUpdate } from '../analysis/training-mode.js';
import { estimateMs, weightsMs } from './cost-estimate.js';

/** An early stage overlaps with the wait for the peer. With less work than this, its extra run costs more than it saves. */
const MIN_EARLY_STAGE_MS = 0.25;

const BACKWARD_HEADER: ModelHeader = { irVersion: 10, opsets: [{ version: BACKWARD_OPSET }] };

export interface Stage {
  program: Program | undefined;
  estimatedMs: number;
}

/** One training step, for inputs of certain shapes. */
export interface CompiledStep extends BackwardGraph {
  /** The part of the forward pass that needs nothing from the peer. */
  early: Stage;
  forward: Stage;
  /** The gradients of the peer's inputs; in a model that has none, of the weights. */
  backward: Stage;
  /** The remaining gradients. */
  late: Stage;
  /** The stages' outputs that the caller never sees, which can be freed after the step. */
  scratch: string[];
  masks: DropoutMask[];
  statistics: StatisticUpdate[];
}

export function contextOf(analyzed: AnalyzedGraph): ProgramContext {
  const { inputs, stored, weights } = analyzed;
  return {
    constants: new Map([...stored].filter(([name]) => !weights.has(name))),
    weightShapes: new Map([...weights].map(([name, { shape }]) => [name, shape])),
    dtypeOf: (name) => inputs.find((input) => input.name === name)?.dtype ?? 'float32',
  };
}

export function headerOf({ model }: AnalyzedGraph): ModelHeader {
  return { irVersion: Math.max(model.irVersion ?? 0, 7), opsets: model.opsets, functions: model.functions };
}

export function compileStep(analyzed: AnalyzedGraph, trace: Trace): CompiledStep {
  const { gradientInputs, weights, withGradient } = analyzed;
  const outputs = namesOf(analyzed.outputs);
  const namesOfKind = (wanted: string): string[] =>
    namesOf([...weights.values()].filter(({ kind }) => kind === wanted));
  const [parameters, tables] = [namesOfKind('dense'), new Set(namesOfKind('table'))];

  const forward = new GraphBuilder('fedbridge/forward/');
  const { nodes, masks, statistics } = inTrainingMode(forward, analyzed.nodes, analyzed.trainingNodes, trace);
  // Guarding against 0 times infinity takes slower operators, so only the graphs that need it pay for it.
  const hasSingularities = nodes.some((node) => isSingular(node, trace));
  const backward = new BackwardBuilder(trace, hasSingularities);
  const sources = [...gradientInputs, ...parameters];
  const backwardGraph = differentiate(backward, { nodes, outputs, sources, tables, withGradient });
  const gradientsOf = (names: string[]): string[] => names.flatMap((name) => backwardGraph.gradients.get(name) ?? []);

  const forwardMs = estimateMs(nodes, trace);
  const forwardTargets = [
    ...outputs,
    ...statistics.map(({ batch }) => batch),
    ...backwardGraph.lookups.map(({ indices }) => indices),
  ];
  const waiting = valuesReachedFrom(nodes, gradientInputs);
  const readByWaiting = nodes.filter((node) => waiting.has(node.outputs[0])).flatMap((node) => node.inputs);
  const earlyTargets = readByWaiting.filter((name) => name && !waiting.has(name));
  const earlyMs = estimateMs(nodesNeededFor(nodes, earlyTargets), trace);
  const hasEarlyStage = earlyMs >= MIN_EARLY_STAGE_MS;
  const weightTargets = [...gradientsOf(parameters), ...backwardGraph.lookups.map(({ gradient }) => gradient)];
  const hasLateStage = gradientInputs.length > 0;
  const backwardMs = 2 * (forwardMs + weightsMs(analyzed));

  const context = contextOf(analyzed);
  const added = [...forward.constants, ...backward.constants].map((tensor) => [tensor.name ?? '', tensor] as const);
  const programs = cutIntoStages(
    [...nodes, ...backward.nodes],
    [
      { targets: hasEarlyStage ? earlyTargets : [], header: headerOf(analyzed) },
      { targets: forwardTargets, header: headerOf(analyzed) },
      { targets: [...gradientsOf(gradientInputs), ...(hasLateStage ? [] : weightTargets)], header: BACKWARD_HEADER },
      { targets: hasLateStage ? weightTargets : [], header: BACKWARD_HEADER },
    ],
    {
      ...context,
      constants: new Map([...context.constants, ...added]),
      dtypeOf: (name) => backward.dtypes.get(name) ?? 'float32',
    },
  );
  return {
    ...backwardGraph,
    early: { program: programs[0], estimatedMs: earlyMs },
    forward: { program: programs[1], estimatedMs: forwardMs },
    backward: { program: programs[2], estimatedMs: backwardMs },
    late: { program: programs[3], estimatedMs: backwardMs },
    scratch: programs.flatMap((program) => program?.outputs ?? []).filter((name) => !outputs.includes(name)),
    masks,
    statistics,
  };
}
