import type { Blueprint } from '../analysis/analyzed-graph.js';
import { differentiate, type Derivative } from '../autodiff/differentiate.js';
import { GraphBuilder } from '../format/graph-builder.js';
import { namesOf, nodesNeededFor, valuesReachedFrom } from '../format/nodes.js';
import { cutIntoStages, type Dialect, type ProgramContext } from './programs.js';
import { BACKWARD_OPSET, BackwardBuilder } from '../autodiff/rules/backward-builder.js';
import type { Program } from '../runtime/sessions.js';
import type { Trace } from '../format/trace.js';
import { inTrainingMode, type DropoutMask, type StatisticUpdate } from '../analysis/training-mode.js';
import { estimateMs, weightsMs } from './work.js';

/** Below this much work, an early run and the tensors that it hands on cost more than overlapping with the peer gains. */
const WORTH_A_RUN_MS = 0.25;

const BACKWARD_DIALECT: Dialect = { irVersion: 10, opsets: [{ version: BACKWARD_OPSET }] };

export interface Stage {
  program: Program | undefined;
  estimatedMs: number;
}

/** One training step, for inputs of certain shapes. */
export interface Plan extends Derivative {
  /** The part of the forward pass that needs nothing from the peer. */
  early: Stage;
  forward: Stage;
  /** The gradients of the peer's inputs; in a model that has none, of the weights. */
  backward: Stage;
  /** The remaining gradients. */
  late: Stage;
  /** What the stages put out that the model's caller never sees. */
  scratch: string[];
  masks: DropoutMask[];
  statistics: StatisticUpdate[];
}

export function contextOf(blueprint: Blueprint): ProgramContext {
  const { inputs, stored, weights } = blueprint;
  return {
    constants: new Map([...stored].filter(([name]) => !weights.has(name))),
    weightShapes: new Map([...weights].map(([name, { shape }]) => [name, shape])),
    dtypeOf: (name) => inputs.find((input) => input.name === name)?.dtype ?? 'float32',
  };
}

export function dialectOf({ model }: Blueprint): Dialect {
  return { irVersion: Math.max(model.irVersion ?? 0, 7), opsets: model.opsets, functions: model.functions };
}

export function makePlan(blueprint: Blueprint, trace: Trace): Plan {
  const { gradientInputs, weights, withGradient } = blueprint;
  const outputs = namesOf(blueprint.outputs);
  const namesOfKind = (wanted: string): string[] =>
    namesOf([...weights.values()].filter(({ kind }) => kind === wanted));
  const [parameters, tables] = [namesOfKind('dense'), new Set(namesOfKind('table'))];

  const forward = new GraphBuilder('fedbridge/forward/');
  const { nodes, masks, statistics } = inTrainingMode(forward, blueprint.nodes, blueprint.trainingNodes, trace);
  const backward = new BackwardBuilder(trace);
  const sources = [...gradientInputs, ...parameters];
  const derivative = differentiate(backward, { nodes, outputs, sources, tables, withGradient });
  const gradientsOf = (names: string[]): string[] => names.flatMap((name) => derivative.gradients.get(name) ?? []);

  const forwardMs = estimateMs(nodes, trace);
  const forwardTargets = [
    ...outputs,
    ...statistics.map(({ batch }) => batch),
    ...derivative.lookups.map(({ indices }) => indices),
  ];
  const waiting = valuesReachedFrom(nodes, gradientInputs);
  const readByWaiting = nodes.filter((node) => waiting.has(node.outputs[0])).flatMap((node) => node.inputs);
  const earlyTargets = readByWaiting.filter((name) => name && !waiting.has(name));
  const earlyMs = estimateMs(nodesNeededFor(nodes, earlyTargets), trace);
  const hasEarlyStage = earlyMs >= WORTH_A_RUN_MS;
  const weightTargets = [...gradientsOf(parameters), ...derivative.lookups.map(({ gradient }) => gradient)];
  const hasLateStage = gradientInputs.length > 0;
  const backwardMs = 2 * (forwardMs + weightsMs(blueprint));

  const context = contextOf(blueprint);
  const added = [...forward.constants, ...backward.constants].map((tensor) => [tensor.name ?? '', tensor] as const);
  const programs = cutIntoStages(
    [...nodes, ...backward.nodes],
    [
      { targets: hasEarlyStage ? earlyTargets : [], dialect: dialectOf(blueprint) },
      { targets: forwardTargets, dialect: dialectOf(blueprint) },
      { targets: [...gradientsOf(gradientInputs), ...(hasLateStage ? [] : weightTargets)], dialect: BACKWARD_DIALECT },
      { targets: hasLateStage ? weightTargets : [], dialect: BACKWARD_DIALECT },
    ],
    {
      ...context,
      constants: new Map([...context.constants, ...added]),
      dtypeOf: (name) => backward.dtypes.get(name) ?? 'float32',
    },
  );
  return {
    ...derivative,
    early: { program: programs[0], estimatedMs: earlyMs },
    forward: { program: programs[1], estimatedMs: forwardMs },
    backward: { program: programs[2], estimatedMs: backwardMs },
    late: { program: programs[3], estimatedMs: backwardMs },
    scratch: programs.flatMap((program) => program?.outputs ?? []).filter((name) => !outputs.includes(name)),
    masks,
    statistics,
  };
}
