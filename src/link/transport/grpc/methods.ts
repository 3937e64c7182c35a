// The gRPC methods of both protocols, from `protos/`.
import type { MethodDefinition } from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import { packagePath } from '../../../core/package-path.js';
import { asSerialized } from './grpc-internals.js';
import type { Writer } from './protobuf.js';

// @grpc/proto-loader would also build a descriptor of every message, which adds 60 ms to each start.
const root = new protobuf.Root();
root.resolvePath = (_importer, file) => packagePath(`protos/${file}`);
root.loadSync(['fedlearner/channel.proto', 'fedlearner/worker.proto']).resolveAll();

export function messageType<Value extends object>(
  name: string,
): { serialize(this: void, value: Value): Buffer; deserialize(this: void, bytes: Buffer): Value } {
  const type = root.lookupType(name);
  return {
    serialize: (value) => type.encode(type.fromObject(value)).finish() as Buffer,
    deserialize: (bytes) =>
      type.toObject(type.decode(bytes), { longs: Number, enums: String, defaults: true }) as Value,
  };
}

function method<Request extends object, Response extends object>(
  service: string,
  name: string,
): MethodDefinition<Request, Response> {
  const declared = root.lookupService(service).methods[name];
  const request = messageType<Request>(declared.resolvedRequestType!.fullName);
  const response = messageType<Response>(declared.resolvedResponseType!.fullName);
  return {
    path: `/${service}/${name}`,
    requestStream: declared.requestStream === true,
    responseStream: declared.responseStream === true,
    requestSerialize: request.serialize,
    requestDeserialize: request.deserialize,
    responseSerialize: response.serialize,
    responseDeserialize: response.deserialize,
  };
}

export interface WireHello {
  versions: readonly number[];
  role: string;
  identifier: string;
  runKey: string;
  expectedRunKey: string;
  heartbeatTimeoutMs: number;
  maxBufferedBytes: number;
  maxTensorBytes: number;
}

export interface CallRequest {
  /** A number, if it is not one that we know. */
  type: string | number;
  token: string;
  identifier?: string;
  peerIdentifier?: string;
  hello?: WireHello | null;
}

export interface CallResponse {
  code?: number;
  timestamp?: number;
  hello?: WireHello | null;
  refusal?: string | number;
}

export interface SendRequest {
  seq?: number;
  payload: Buffer;
}

export interface SendResponse {
  code?: number;
  ack?: number;
  payload?: Buffer;
}

// Messages that carry tensors are decoded by their reader, where a fault can fail the link instead of one stream.
const undecoded = (bytes: Buffer): Buffer => bytes;

function laneMethod(name: string): MethodDefinition<Buffer, Buffer> {
  return {
    ...method('fedbridge.v1.Link', name),
    requestSerialize: undecoded,
    responseSerialize: undecoded,
    requestDeserialize: undecoded,
    responseDeserialize: undecoded,
  };
}

export const METHODS = {
  call: method<CallRequest, CallResponse>('fedlearner.bridge.Channel', 'Call'),
  push: laneMethod('Push'),
  pull: laneMethod('Pull'),
  probe: method<{ content?: Buffer }, { content?: Buffer }>('fedbridge.v1.Link', 'Probe'),
  loadDataBlock: method<SendRequest, SendResponse>('fedlearner.common.TrainerWorkerService', 'LoadDataBlock'),
  transmit: {
    ...method<Writer | Buffer, SendResponse>('fedlearner.common.TrainerWorkerService', 'Transmit'),
    requestSerialize: (envelope: Writer | Buffer) => asSerialized(envelope as Writer),
    requestDeserialize: undecoded,
  } as MethodDefinition<Writer | Buffer, SendResponse>,
};
