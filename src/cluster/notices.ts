// What a master and its workers say to each other over HTTP. A worker POSTs to /register, and the reply stays open,
// a line of JSON at a time, for as long as the two belong together. It POSTs to /report to leave or to fail.
import { X509Certificate } from 'node:crypto';
import type { TLSSocket } from 'node:tls';
import type { ErrorCode } from '../core/errors.js';

export const MAX_NOTICE_BYTES = 2 ** 17;

export interface Registration {
  rank: number;
  maxWorkers: number;
  /** Where it will listen for another worker. */
  address: string;
}

export interface Failure {
  code: ErrorCode;
  message: string;
}

export interface Report {
  rank: number;
  /** Without one, the worker has been asked to stop, and would like a checkpoint first. */
  failure?: Failure;
}

export interface Member {
  rank: number;
  address: string;
}

export interface Assignment {
  /** New for each grouping of workers, so that links of an earlier one are told apart. */
  key: string;
  members: Member[];
  /** Set if the worker is to train with a Fedlearner peer. */
  protocol?: 'fedlearner';
}

export type Notice = { kind: 'pulse' } | ({ kind: 'assigned' } & Assignment) | { kind: 'ended'; failure?: Failure };

export function showsCertificate(socket: TLSSocket, pem: string): boolean {
  return socket.getPeerX509Certificate()?.raw.equals(new X509Certificate(pem).raw) ?? false;
}
