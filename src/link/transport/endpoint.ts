// Carries the link over gRPC. The `Endpoint` listens and dials, then hands over to native/ (our own protocol) or
// fedlearner/, whichever the peer speaks. Both are built on grpc/ (connections and calls) and net/ (settings, TLS and
// sockets).
import { randomBytes } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { CODES } from '../channel/control.js';
import { tokensMatch } from '../../core/net/token.js';
import type { Hello, Refusal } from '../channel/identity.js';
import type { Link, LinkListener, LinkState } from '../channel/link.js';
import type { Message } from '../channel/message.js';
import { formatAddress } from '../../core/net/address.js';
import { pause, systemClock } from '../../core/clock.js';
import { awaitedLater, deferred } from '../../core/deferred.js';
import { FedbridgeError, toFedbridgeError } from '../../core/errors.js';
import { otherRole } from '../../core/role.js';
import { flagOf, formatDuration } from '../../core/text.js';
import { DialError } from './grpc/connection.js';
import type { Connection } from './grpc/connection.js';
import { Dialler } from './grpc/dialler.js';
import { FedlearnerLink } from './fedlearner/fedlearner-link.js';
import { explain, helloOf, refusalIn, refusing, toWire } from './native/greeting.js';
import { GrpcLanes } from './native/grpc-lanes.js';
import { METHODS } from './grpc/methods.js';
import type { CallRequest, CallResponse } from './grpc/methods.js';
import { serveProbes } from './probe.js';
import { Server } from './grpc/server.js';
import { SessionDriver } from './native/session-driver.js';
import { abortError } from './net/settings.js';
import type { LinkSettings } from './net/settings.js';

/** How long a refused party goes on answering, so that the other learns of it too. */
const REFUSED_LINGER_MS = 2000;
const FIRST_REMINDER_MS = 2000;
const REMINDER_EVERY_MS = 30_000;
const FIRST_CALL_TIMEOUT_MS = 5000;

/** One party's end of the link. Once it knows the peer's protocol, it passes every call on to that protocol's link. */
export class Endpoint implements Link {
  private readonly finished = deferred();
  readonly ended = this.finished.promise;
  private readonly chosen = deferred();
  private readonly stop = new AbortController();
  private readonly hello: Hello;
  private readonly server: Server;
  private readonly dialler?: Dialler;
  private readonly own: SessionDriver;
  private readonly lanes: GrpcLanes;
  private readonly fedlearner?: FedlearnerLink;
  private active: Link;
  private phase: 'waiting' | 'linked' | 'failed' = 'waiting';
  private lastFault?: string;
  private linger?: Promise<void>;

  constructor(
    private readonly settings: LinkSettings,
    private readonly listener: LinkListener,
  ) {
    const { route, listen, tls, protocol, logger } = settings;
    setMaxListeners(0, this.stop.signal);
    void awaitedLater(this.chosen.promise);
    const toListener: LinkListener = {
      onMessage: (message) => listener.onMessage(message),
      onRoom: () => listener.onRoom(),
      onPeerClosed: () => listener.onPeerClosed(),
      onFailure: (error) => this.fail(error),
    };
    this.hello = helloOf(settings, randomBytes(8).toString('hex'));
    this.server = new Server(tls, logger);
    this.dialler = route && new Dialler(route, tls, this.stop.signal, (fault) => this.handleFault(fault));
    const heartbeatTimeoutMs = settings.heartbeatTimeoutsMs.fedbridge;
    this.active = this.own = new SessionDriver({ ...settings, heartbeatTimeoutMs }, systemClock, toListener);
    this.lanes = new GrpcLanes(settings, this.hello, this.own, (refusal) => this.handleRefusal(refusal));
    if (protocol !== 'fedbridge' && listen && this.dialler) {
      this.fedlearner = new FedlearnerLink(settings, this.hello.identifier, this.server, this.dialler, toListener);
    }
  }

  /** The peer's hello, in our own protocol. */
  get peer(): Hello | undefined {
    return this.own.settledPeer;
  }

  get hasRoom(): boolean {
    return this.active.hasRoom;
  }

  /** Resolves once both parties have connected. If it rejects, nothing is left open. */
  async open(): Promise<void> {
    const { signal, listen, tls, logger } = this.settings;
    if (tls?.trustsOnlyItself)
      logger.warn(`${flagOf('tlsCa')} is this party's own certificate. It should be the peer's, or a CA's.`);
    const abort = (): void => this.fail(abortError(signal?.reason));
    signal?.addEventListener('abort', abort, { signal: this.stop.signal });
    try {
      this.serve();
      if (listen) await this.server.listen(listen, this.settings.sharedPort);
      if (signal?.aborted) abort();
      void this.own.ready.then(() => this.choose(this.own));
      void this.fedlearner?.ready.then(() => this.fedlearner && this.choose(this.fedlearner));
      void this.dialler?.keepTrying((connection) => this.discover(connection));
      await this.waitForPeer();
      void this.active.ended.then(() => this.shutDown());
    } catch (caught) {
      this.fail(toFedbridgeError(caught));
      await Promise.all([this.own.ended, this.linger]);
      await this.shutDown();
      throw caught;
    }
  }

  state(): LinkState {
    return this.active.state();
  }

  send(message: Message): void {
    this.active.send(message);
  }

  release(cost: number): void {
    this.active.release(cost);
  }

  close(): void {
    this.active.close();
  }

  fail(error: FedbridgeError): void {
    if (this.phase === 'failed') return;
    this.phase = 'failed';
    this.own.fail(error);
    this.fedlearner?.fail(error);
    this.chosen.reject(error);
    this.listener.onFailure(error);
  }

  private serve(): void {
    this.server.serveUnary(METHODS.call, (call) => this.answer(call.request, call.getPeer()));
    if (this.settings.protocol === 'fedlearner') return;
    this.lanes.serve(this.server);
    serveProbes(this.server, this.settings);
  }

  private answer(request: CallRequest, caller: string): CallResponse {
    const { token, protocol } = this.settings;
    const log = (why: string): void => this.server.logRefusal(caller, why);
    const refuse = (refusal: Refusal): CallResponse => {
      log(explain(refusal, this.settings) ?? refusal);
      return refusing(refusal);
    };
    if (!tokensMatch(token, request.token)) return refuse('WRONG_TOKEN');
    if (!request.identifier) return { code: CODES.UNIDENTIFIED };
    const isTakenBy = (link: Link | undefined): boolean => this.phase === 'linked' && this.active === link;
    if (request.hello && protocol !== 'fedlearner') {
      return isTakenBy(this.fedlearner) ? refuse('TAKEN') : this.lanes.answer(request, log);
    }
    if (isTakenBy(this.own)) return refuse('TAKEN');
    return this.fedlearner?.answer(request, caller) ?? refuse('NO_COMMON_VERSION');
  }

  /** The first call is a CONNECT that Fedlearner understands, and its answer shows what the peer speaks. */
  private async discover(connection: Connection): Promise<boolean> {
    const { token, protocol } = this.settings;
    const hello = protocol === 'fedlearner' ? undefined : toWire(this.hello);
    const request = { type: 'CONNECT', token, identifier: this.hello.identifier, hello };
    const answer = await connection.call(METHODS.call, request, FIRST_CALL_TIMEOUT_MS);
    const refusal = refusalIn(answer);
    if (refusal) this.handleRefusal(refusal);
    if (refusal) throw new DialError(explain(refusal, this.settings) ?? 'it is still busy with an earlier peer');
    if (answer.hello && this.dialler) this.lanes.dial(this.dialler);
    else if (this.fedlearner) this.fedlearner.dial();
    else {
      const flag = protocol === 'fedbridge' ? `${flagOf('protocol')} fedbridge` : flagOf('noListen');
      this.fail(
        new FedbridgeError('INVALID_ARGUMENT', `The peer speaks only Fedlearner's protocol, which rules out ${flag}.`),
      );
    }
    return true;
  }

  private handleRefusal(refusal: Refusal): void {
    // If we are waiting for our peer to restart and find another party at its address, we go on waiting.
    if (this.settings.expectedRunKey !== '' && refusal !== 'WRONG_TOKEN') return;
    const why = explain(refusal, this.settings);
    if (why) this.handleFault(new DialError(why, true));
  }

  private handleFault({ message, isFinal }: DialError): void {
    const { logger, route } = this.settings;
    if (message !== this.lastFault) logger.debug(`Dialling failed: ${message}.`);
    this.lastFault = message;
    if (!isFinal || !route || this.phase !== 'waiting') return;
    if (this.settings.listen) this.linger = pause(REFUSED_LINGER_MS);
    this.fail(new FedbridgeError('REFUSED', `Cannot pair with ${formatAddress(route.address)}: ${message}.`));
  }

  private choose(link: Link): void {
    if (this.phase !== 'waiting') return;
    this.phase = 'linked';
    this.active = link;
    if (link === this.own) this.fedlearner?.discard();
    else if (this.settings.protocol === 'auto') {
      this.settings.logger.info("The peer speaks only Fedlearner's protocol, so this party speaks it too.");
    }
    this.chosen.resolve();
  }

  private async waitForPeer(): Promise<void> {
    const { startTimeoutMs, logger, role } = this.settings;
    const peer = `the ${otherRole(role)}`;
    const giveUpAtMs = systemClock.nowMs() + startTimeoutMs;
    const wake = (): void => {
      const leftMs = giveUpAtMs - systemClock.nowMs();
      if (leftMs > 0) {
        logger.info(`Waiting for ${peer}: ${this.whereabouts()}.`);
        cancel = systemClock.after(Math.min(leftMs + 1, REMINDER_EVERY_MS), wake);
        return;
      }
      const message = `Waited ${formatDuration(startTimeoutMs)} for ${peer}, and it did not come: ${this.whereabouts()}.`;
      const advice = [this.server.lastRefusal, `Start it, or raise ${flagOf('startTimeoutMs')} (startTimeoutMs).`];
      this.fail(new FedbridgeError('START_TIMEOUT', [message, ...advice].filter(Boolean).join(' ')));
    };
    let cancel = systemClock.after(Math.min(startTimeoutMs + 1, FIRST_REMINDER_MS), wake);
    await this.chosen.promise.finally(() => cancel());
  }

  private whereabouts(): string {
    const { listen, route } = this.settings;
    const fault = this.fedlearner?.isDialling ? 'it answers, but has not dialled back' : this.lastFault;
    const dialling = route && `dialling ${formatAddress(route.address)} (${fault ?? 'no answer yet'})`;
    return [listen && `listening on ${formatAddress(listen)}`, dialling].filter(Boolean).join(', ');
  }

  private async shutDown(): Promise<void> {
    this.stop.abort();
    await this.server.close();
    this.finished.resolve();
  }
}
