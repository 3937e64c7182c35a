// What PyTorch's dynamo exporter records about the module: its parameters, and the call that each node came from.
import type { Entry, Graph, Node, OnnxTensor } from '../format/messages.js';
import { namesOf, type Use } from '../format/nodes.js';
import { makeValueInfo } from '../format/tensors.js';

const KIND_KEY = 'pkg.torch.export.graph_signature.InputSpec.kind';
const SIGNATURE_KEY = 'pkg.torch.export.ExportedProgram.graph_signature';
const CALL_KEY = 'pkg.torch.onnx.fx_node';

/** The exporter's mark of a parameter or a buffer. */
export function isSignatureKind({ key }: Entry): boolean {
  return key === KIND_KEY;
}

/** The mark, such as `PARAMETER`, of each initializer that has one. */
export function kindMarksOf({ inputs, valueInfos = [] }: Graph): Map<string | undefined, string | undefined> {
  return new Map(
    [...inputs, ...valueInfos].flatMap(({ name, metadata = [] }) =>
      metadata.filter(isSignatureKind).map(({ value }) => [name, value] as const),
    ),
  );
}

/** A saved model keeps marks but not the signature, so this is how it remembers that these tensors are not trained. */
export function markAsConstants(graph: Graph, tensors: OnnxTensor[]): Graph {
  const names = namesOf(tensors);
  const metadata = [{ key: KIND_KEY, value: 'CONSTANT_TENSOR' }];
  const marked = tensors.map(({ name = '', dims }) => ({ ...makeValueInfo(name, 'float32', dims), metadata }));
  return {
    ...graph,
    valueInfos: [...(graph.valueInfos ?? []).filter(({ name = '' }) => !names.includes(name)), ...marked],
  };
}

export interface Parameter {
  /** In the module, such as `layer.weight`. */
  name: string;
  /** In the calls, such as `p_layer_weight`. */
  argument: string;
}

/** The module's parameters that are no initializer under their own name; undefined if the file lists no parameters. */
export function missingParameters({ metadata, initializers }: Graph): Parameter[] | undefined {
  const signature = metadata?.find(({ key }) => key === SIGNATURE_KEY)?.value;
  if (signature === undefined) return undefined;
  const present = new Set(namesOf(initializers));
  return [...signature.matchAll(/^(\w+): PARAMETER target='(.*)'$/gm)]
    .map(([, argument, name]) => ({ name, argument }))
    .filter(({ name, argument }) => !present.has(name) && !present.has(argument));
}

/** The PyTorch call that a node was made from, as text; empty if the file does not say. */
export function callOf({ metadata }: Node): string {
  return metadata?.find(({ key }) => key === CALL_KEY)?.value ?? '';
}

/** The parameters, by argument name, of the calls that read a value. */
export function parameterArguments(uses: readonly Use[]): string[] {
  return uses.flatMap(({ node }) => callOf(node).match(/(?<=%)p_\w+/g) ?? []);
}
