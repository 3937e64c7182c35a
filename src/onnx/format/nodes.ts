// Reading and making nodes, and walking a list of them.
import { elementCount } from '../../core/tensor.js';
import { quoted, printable } from '../../core/text.js';
import type { Attribute, Graph, Model, Node, OnnxTensor } from './messages.js';
import { makeTensor, numbersOf } from './tensors.js';

const ATTRIBUTE_TYPES = { float: 1, int: 2, text: 3, graph: 5, ints: 7 };

/** A bare number is an integer. */
export type Attributes = Record<string, number | readonly number[] | string | { float: number } | Graph>;

export function makeNode(opType: string, inputs: string[], outputs: string[], attributes: Attributes = {}): Node {
  const encoded = Object.entries(attributes).map(([name, value]): Attribute => {
    if (typeof value === 'number') return { name, type: ATTRIBUTE_TYPES.int, int: BigInt(value) };
    if (typeof value === 'string') return { name, type: ATTRIBUTE_TYPES.text, text: Buffer.from(value) };
    if ('nodes' in value) return { name, type: ATTRIBUTE_TYPES.graph, graph: value };
    if ('float' in value) return { name, type: ATTRIBUTE_TYPES.float, float: value.float };
    return { name, type: ATTRIBUTE_TYPES.ints, ints: value.map(BigInt) };
  });
  return { opType, inputs, outputs, attributes: encoded };
}

function attributeOf(node: Node, name: string): Attribute | undefined {
  return node.attributes.find((attribute) => attribute.name === name);
}

export function numberAttribute(node: Node, name: string, fallback: number): number {
  const attribute = attributeOf(node, name);
  if (!attribute) return fallback;
  return attribute.type === ATTRIBUTE_TYPES.float ? (attribute.float ?? 0) : Number(attribute.int ?? 0);
}

export function listAttribute(node: Node, name: string): number[] | undefined {
  return attributeOf(node, name)?.ints?.map(Number);
}

export function textAttribute(node: Node, name: string, fallback: string): string {
  const text = attributeOf(node, name)?.text;
  return text ? Buffer.from(text).toString() : fallback;
}

export function textsAttribute(node: Node, name: string): string[] {
  return attributeOf(node, name)?.texts?.map((text) => Buffer.from(text).toString()) ?? [];
}

function isStandardDomain(domain: string | undefined): boolean {
  return !domain || domain === 'ai.onnx';
}

/** The operator's name, with its domain in front unless it is a standard one. */
export function operatorOf(node: Node): string {
  return isStandardDomain(node.domain) ? (node.opType ?? '') : `${node.domain}.${node.opType}`;
}

export function opsetOf(model: Model): number {
  return model.opsets.find(({ domain }) => isStandardDomain(domain))?.version ?? 0;
}

export function describeNode(node: Node): string {
  return `${printable(operatorOf(node), 80)} (node ${quoted(node.name || (node.outputs[0] ?? ''))})`;
}

export function namesOf(items: readonly { name?: string }[]): string[] {
  return items.map(({ name }) => name ?? '');
}

export function subgraphsOf(node: Node): Graph[] {
  return node.attributes.flatMap(({ graph }) => graph ?? []);
}

/** Every value that a node reads: its inputs, and what its loop bodies and branches take from outside. */
export function readsOf(node: Node): string[] {
  const captured = subgraphsOf(node).flatMap(({ nodes, inputs, initializers, outputs }) => {
    const own = new Set([...namesOf(inputs), ...namesOf(initializers), ...nodes.flatMap((inner) => inner.outputs)]);
    return [...nodes.flatMap(readsOf), ...namesOf(outputs)].filter((name) => !own.has(name));
  });
  return [...node.inputs, ...captured].filter((name) => name !== '');
}

/** The nodes that the targets need, in their order. */
export function nodesNeededFor(nodes: readonly Node[], targets: Iterable<string>): Node[] {
  const needed = new Set(targets);
  const kept = nodes.toReversed().filter((node) => {
    if (!node.outputs.some((name) => needed.has(name))) return false;
    for (const name of readsOf(node)) needed.add(name);
    return true;
  });
  return kept.reverse();
}

/** The sources and all that is computed from them. `carriers` lists the values through which a node passes that on. */
export function valuesReachedFrom(
  nodes: readonly Node[],
  sources: Iterable<string>,
  propagatingInputs: (node: Node) => string[] = readsOf,
): Set<string> {
  const reached = new Set(sources);
  for (const node of nodes) {
    if (propagatingInputs(node).some((name) => reached.has(name)))
      for (const name of node.outputs) if (name) reached.add(name);
  }
  return reached;
}

export interface Use {
  node: Node;
  /** The position among the node's inputs. */
  slot: number;
}

export function usesByValue(nodes: readonly Node[]): Map<string, Use[]> {
  const uses = new Map<string, Use[]>();
  for (const node of nodes) {
    const reads = subgraphsOf(node).length > 0 ? readsOf(node) : node.inputs;
    reads.forEach((name, slot) => {
      if (!uses.has(name)) uses.set(name, []);
      uses.get(name)?.push({ node, slot });
    });
  }
  return uses;
}

function tensorOfConstant(node: Node): OnnxTensor | undefined {
  const [name] = node.outputs;
  const { name: form, tensor, int = 0n, ints = [], float = 0, floats = [] } = node.attributes[0] ?? {};
  if (form === 'value') return tensor && { ...tensor, name };
  if (form === 'value_int') return makeTensor(name, [], BigInt64Array.of(int));
  if (form === 'value_ints') return makeTensor(name, [ints.length], BigInt64Array.from(ints));
  if (form === 'value_float') return makeTensor(name, [], Float32Array.of(float));
  if (form === 'value_floats') return makeTensor(name, [floats.length], Float32Array.from(floats));
  return undefined;
}

/** The graph's initializers and the values of its Constant nodes, by name. */
export function storedTensorsOf(graph: Graph): Map<string, OnnxTensor> {
  const constants = graph.nodes.flatMap((node) => (operatorOf(node) === 'Constant' && tensorOfConstant(node)) || []);
  return new Map([...graph.initializers, ...constants].map((tensor) => [tensor.name ?? '', tensor]));
}

const MAX_CONSTANT_VALUES = 4096;
const KEEP_VALUES = new Set(['Identity', 'Cast', 'CastLike', 'Reshape', 'Squeeze', 'Unsqueeze']);

/** The graph's small constants as flat lists, also where an exporter has wrapped them in casts and reshapes. */
export function evaluateConstants(graph: Graph): Map<string, number[]> {
  const constants = new Map<string, number[]>();
  for (const [name, tensor] of storedTensorsOf(graph)) {
    if (elementCount(tensor.dims) <= MAX_CONSTANT_VALUES) constants.set(name, numbersOf(tensor));
  }
  for (const node of graph.nodes) {
    const operator = operatorOf(node);
    const sources = KEEP_VALUES.has(operator) ? node.inputs.slice(0, 1) : operator === 'Concat' ? node.inputs : [];
    if (sources.length === 0 || !sources.every((name) => constants.has(name))) continue;
    const values = sources.flatMap((name) => constants.get(name) ?? []);
    if (values.length <= MAX_CONSTANT_VALUES) constants.set(node.outputs[0], values);
  }
  return constants;
}
