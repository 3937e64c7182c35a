// The method that `fedbridge ping` measures with. Every party answers it, whatever else it is doing.
import { Metadata } from '@grpc/grpc-js';
import { tokensMatch } from '../../core/net/token.js';
import { MAX_FRAME_BYTES } from './grpc/connection.js';
import { ANSWER_HEADER, callIn, helloOf, refusing, toWire } from './native/greeting.js';
import { METHODS } from './grpc/methods.js';
import type { Server } from './grpc/server.js';
import type { LinkSettings } from './net/settings.js';

export interface ProbeOptions {
  /** Stands in the answer's hello. */
  identifier?: string;
  /** A ping has begun to measure. It hangs up when it has finished. */
  onProbe?(finished: Promise<void>): void;
}

export function serveProbes(server: Server, settings: LinkSettings, options: ProbeOptions = {}): void {
  const hello = toWire({ ...helloOf(settings, options.identifier ?? 'job'), runKey: '', expectedRunKey: '' });
  server.serveStream(METHODS.probe, { maxMessageBytes: MAX_FRAME_BYTES }, (call) => {
    const isWelcome = tokensMatch(settings.token, callIn(call.metadata)?.token ?? '');
    const metadata = new Metadata();
    metadata.set(ANSWER_HEADER, METHODS.call.responseSerialize(isWelcome ? { hello } : refusing('WRONG_TOKEN')));
    call.sendMetadata(metadata);
    if (!isWelcome) return void call.end();
    const socket = server.trust(call.getPeer());
    if (socket) options.onProbe?.(new Promise((resolve) => socket.once('close', () => resolve())));
    call.on('data', () => call.write({}) || call.pause());
    call.on('drain', () => call.resume());
    call.on('end', () => call.end());
  });
}
