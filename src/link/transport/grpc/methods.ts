// The gRPC methods of both protocols, from `protos/`.
import type { MethodDefinition } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import type { MessageTypeDefinition, ServiceDefinition } from '@grpc/proto-loader';
import { packagePath } from '../../../core/package-path.js';
import type { Hello } from '../../channel/identity.js';

const definitions = loadSync(['fedlearner/channel.proto', 'fedlearner/worker.proto'], {
  includeDirs: [packagePath('protos')],
  longs: Number,
  enums: String,
  defaults: true,
});

export function messageType<Value extends object>(name: string): MessageTypeDefinition<Value, Value> {
  return definitions[name] as unknown as MessageTypeDefinition<Value, Value>;
}

function method<Request, Response>(service: string, name: string): MethodDefinition<Request, Response> {
  return (definitions[service] as ServiceDefinition)[name] as unknown as MethodDefinition<Request, Response>;
}

/** A hello as it arrives, with its role not yet checked. */
export type WireHello = Omit<Hello, 'role'> & { role: string };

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
    ...method<Buffer, SendResponse>('fedlearner.common.TrainerWorkerService', 'Transmit'),
    requestSerialize: undecoded,
    requestDeserialize: undecoded,
  } as MethodDefinition<Buffer, SendResponse>,
};
