// Cuts one list of nodes into ONNX models that run one after another.
import { createHash } from 'node:crypto';
import type { DType } from '../../core/tensor.js';
import { encodeModel, type Model, type Node, type OnnxTensor } from '../format/messages.js';
import { nodesNeededFor, operatorOf, readsOf, subgraphsOf } from '../format/nodes.js';
import { makeValueInfo } from '../format/tensors.js';
import type { Program } from '../runtime/sessions.js';
import type { Shape } from '../format/shapes.js';

export interface ProgramContext {
  /** Stored inside each program that reads them. */
  constants: ReadonlyMap<string, OnnxTensor>;
  /** Fed to each program that reads them. */
  weightShapes: ReadonlyMap<string, Shape>;
  dtypeOf(name: string): DType;
}

/** Gives a program its opsets and functions. */
export type ModelHeader = Omit<Model, 'graph'>;

function containsLoop(nodes: readonly Node[]): boolean {
  return nodes.some((node) => node.opType === 'Loop' || subgraphsOf(node).some((graph) => containsLoop(graph.nodes)));
}

/** Activations are declared without shapes, so batches of any size that need the same nodes get the same bytes. */
export function makeProgram(nodes: Node[], outputs: string[], header: ModelHeader, context: ProgramContext): Program {
  const made = new Set(nodes.flatMap((node) => node.outputs));
  const outside = [...new Set([...nodes.flatMap(readsOf), ...outputs])].filter((name) => !made.has(name));
  const inputs = outside.filter((name) => !context.constants.has(name));
  const graph = {
    name: 'fedbridge',
    nodes,
    initializers: outside.flatMap((name) => context.constants.get(name) ?? []),
    inputs: inputs.map((name) => makeValueInfo(name, context.dtypeOf(name), context.weightShapes.get(name))),
    outputs: outputs.map((name) => ({ name })),
  };
  const bytes = encodeModel({ ...header, graph });
  return {
    id: createHash('sha256').update(bytes).digest('hex'),
    bytes,
    inputs,
    outputs,
    isOptimized: true,
    hasLoop: containsLoop(nodes),
  };
}

export interface StageRequest {
  targets: string[];
  header: ModelHeader;
}

/** These mean the same in every opset. Where they read only weights, repeating them is cheaper than passing their results on. */
const REPEATABLE = new Set(['Identity', 'Transpose', 'Reshape']);

function repeatableNodes(nodes: readonly Node[], { constants, weightShapes }: ProgramContext): Set<Node> {
  const invariant = new Set([...constants.keys(), ...weightShapes.keys()]);
  const repeatable = nodes.filter((node) => {
    const isRepeatable = REPEATABLE.has(operatorOf(node)) && node.inputs.every((name) => invariant.has(name));
    if (isRepeatable) invariant.add(node.outputs[0]);
    return isRepeatable;
  });
  return new Set(repeatable);
}

/**
 * Each node runs in the first stage whose targets need it. A stage puts out whatever it makes that is a target or that
 * a later stage reads. A stage with nothing to do has no program.
 */
export function cutIntoStages(nodes: Node[], stages: StageRequest[], context: ProgramContext): (Program | undefined)[] {
  const repeatable = repeatableNodes(nodes, context);
  let waiting = nodes;
  const nodesByStage = stages.map(({ targets }) => {
    const own = new Set(nodesNeededFor(waiting, targets));
    waiting = waiting.filter((node) => !own.has(node) || repeatable.has(node));
    return [...own];
  });
  const targets = stages.flatMap((stage) => stage.targets);
  return nodesByStage.map((own, index) => {
    const wantedLater = new Set([
      ...targets,
      ...nodesByStage.slice(index + 1).flatMap((later) => later.flatMap(readsOf)),
    ]);
    const ownTargets = new Set(stages[index].targets);
    const outputs = own.flatMap((node) =>
      node.outputs.filter((name) => (repeatable.has(node) ? ownTargets : wantedLater).has(name)),
    );
    return outputs.length > 0 ? makeProgram(own, outputs, stages[index].header, context) : undefined;
  });
}
