// The parts of the ONNX file format that fedbridge reads or changes. Everything else passes through as unknown fields.
import { decode, encode, type Message, type Schema } from './codec.js';

export interface Entry extends Message {
  key?: string;
  value?: string;
}

/** Where exporters put stack traces, paths and other notes. */
export interface Annotated extends Message {
  docString?: string;
  metadata?: Entry[];
}

export interface OnnxTensor extends Annotated {
  name?: string;
  dims: number[];
  dataType?: number;
  rawData?: Uint8Array;
  floatData?: number[];
  int32Data?: number[];
  int64Data?: bigint[];
  doubleData?: number[];
  externalData?: Entry[];
  dataLocation?: number;
}

export interface Attribute extends Annotated {
  name?: string;
  type?: number;
  float?: number;
  int?: bigint;
  text?: Uint8Array;
  tensor?: OnnxTensor;
  graph?: Graph;
  floats?: number[];
  ints?: bigint[];
  texts?: Uint8Array[];
}

export interface Node extends Annotated {
  name?: string;
  opType?: string;
  domain?: string;
  /** An optional input or output that is left out has the empty name. */
  inputs: string[];
  outputs: string[];
  attributes: Attribute[];
}

export interface ValueInfo extends Annotated {
  name?: string;
  type?: { tensor?: { dataType?: number; shape?: { dims: { size?: number; symbol?: string }[] } } };
}

export interface Graph extends Annotated {
  name?: string;
  nodes: Node[];
  initializers: OnnxTensor[];
  inputs: ValueInfo[];
  outputs: ValueInfo[];
  valueInfos?: ValueInfo[];
}

export interface Opset extends Message {
  domain?: string;
  version?: number;
}

export interface OnnxFunction extends Annotated {
  nodes: Node[];
}

export interface Model extends Annotated {
  irVersion?: number;
  producer?: string;
  graph: Graph;
  opsets: Opset[];
  functions?: OnnxFunction[];
}

const ENTRY: Schema = { 1: ['key', 'string'], 2: ['value', 'string'] };
const DOC_STRING = ['docString', 'string'] as const;
const METADATA = ['metadata', () => ENTRY, 'repeated'] as const;

const TENSOR: Schema = {
  1: ['dims', 'int', 'repeated'],
  2: ['dataType', 'int'],
  4: ['floatData', 'float', 'repeated'],
  5: ['int32Data', 'int', 'repeated'],
  7: ['int64Data', 'long', 'repeated'],
  8: ['name', 'string'],
  9: ['rawData', 'bytes'],
  10: ['doubleData', 'double', 'repeated'],
  12: DOC_STRING,
  13: ['externalData', () => ENTRY, 'repeated'],
  14: ['dataLocation', 'int'],
  16: METADATA,
};

const ATTRIBUTE: Schema = {
  1: ['name', 'string'],
  2: ['float', 'float'],
  3: ['int', 'long'],
  4: ['text', 'bytes'],
  5: ['tensor', () => TENSOR],
  6: ['graph', () => GRAPH],
  7: ['floats', 'float', 'repeated'],
  8: ['ints', 'long', 'repeated'],
  9: ['texts', 'bytes', 'repeated'],
  13: DOC_STRING,
  20: ['type', 'int'],
};

const NODE: Schema = {
  1: ['inputs', 'string', 'repeated'],
  2: ['outputs', 'string', 'repeated'],
  3: ['name', 'string'],
  4: ['opType', 'string'],
  5: ['attributes', () => ATTRIBUTE, 'repeated'],
  6: DOC_STRING,
  7: ['domain', 'string'],
  9: METADATA,
};

const DIMENSION: Schema = { 1: ['size', 'int'], 2: ['symbol', 'string'] };
const SHAPE: Schema = { 1: ['dims', () => DIMENSION, 'repeated'] };
const TENSOR_TYPE: Schema = { 1: ['dataType', 'int'], 2: ['shape', () => SHAPE] };
const TYPE: Schema = { 1: ['tensor', () => TENSOR_TYPE] };
const VALUE_INFO: Schema = { 1: ['name', 'string'], 2: ['type', () => TYPE], 3: DOC_STRING, 4: METADATA };

const GRAPH: Schema = {
  1: ['nodes', () => NODE, 'repeated'],
  2: ['name', 'string'],
  5: ['initializers', () => TENSOR, 'repeated'],
  10: DOC_STRING,
  11: ['inputs', () => VALUE_INFO, 'repeated'],
  12: ['outputs', () => VALUE_INFO, 'repeated'],
  13: ['valueInfos', () => VALUE_INFO, 'repeated'],
  16: METADATA,
};

const OPSET: Schema = { 1: ['domain', 'string'], 2: ['version', 'int'] };
const FUNCTION: Schema = { 7: ['nodes', () => NODE, 'repeated'], 8: DOC_STRING, 14: METADATA };

const MODEL: Schema = {
  1: ['irVersion', 'int'],
  2: ['producer', 'string'],
  6: DOC_STRING,
  7: ['graph', () => GRAPH],
  8: ['opsets', () => OPSET, 'repeated'],
  14: METADATA,
  25: ['functions', () => FUNCTION, 'repeated'],
};

/** Throws a plain Error that says what is wrong with the bytes. */
export function decodeModel(bytes: Uint8Array): Model {
  const model = decode(MODEL, bytes) as Partial<Model>;
  if (!model.graph) throw new Error('it holds no graph');
  if (!model.opsets?.length) throw new Error('it names no opset');
  return model as Model;
}

export function encodeModel(model: Model): Uint8Array {
  return encode(MODEL, model);
}
