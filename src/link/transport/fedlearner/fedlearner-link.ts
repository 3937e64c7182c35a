// Fedlearner's own protocol, for a peer that runs Fedlearner. `FedlearnerLink` joins its three gRPC methods: `Call`
// (control-calls.ts), `Transmit` (transmit-sender.ts and transmit-receiver.ts) and `LoadDataBlock` (block-calls.ts).
import type { Metadata } from '@grpc/grpc-js';
import { CODES } from '../../channel/control.js';
import { LinkTotals } from '../../channel/link.js';
import type { Link, LinkListener, LinkState } from '../../channel/link.js';
import type { Message } from '../../channel/message.js';
import { hasConnected, hasPeerClosed } from '../../channel/states.js';
import { pause } from '../../../core/clock.js';
import { deferred } from '../../../core/deferred.js';
import { publicError, toFedbridgeError } from '../../../core/errors.js';
import type { FedbridgeError } from '../../../core/errors.js';
import { otherRole } from '../../../core/role.js';
import { flagOf, formatBytes } from '../../../core/text.js';
import type { Dialler } from '../grpc/dialler.js';
import { METHODS } from '../grpc/methods.js';
import type { CallRequest, CallResponse } from '../grpc/methods.js';
import type { Server } from '../grpc/server.js';
import type { LinkSettings } from '../net/settings.js';
import { BlockCalls } from './block-calls.js';
import { ControlCalls } from './control-calls.js';
import { IDENTIFIER_HEADER } from './envelopes.js';
import { TransmitReceiver } from './transmit-receiver.js';
import { TransmitSender } from './transmit-sender.js';

/** Far more often than Fedlearner's 20 s, since the peer's timeout is not known. */
const LONGEST_HEARTBEAT_INTERVAL_MS = 1000;
const LONGEST_CALL_TIMEOUT_MS = 20_000;
/** Room for an envelope around the largest tensor. */
const ENVELOPE_BYTES = 2 ** 16;
/** If the reply to the peer's CLOSE is lost it asks again, and fails if nobody answers. */
const LINGER_MS = 1000;
/** How long to wait for our report of a failure to be sent. */
const FAILURE_LINGER_MS = 250;

/** The link to a peer that speaks Fedlearner's protocol. */
export class FedlearnerLink implements Link {
  private readonly connected = deferred();
  private readonly finished = deferred();
  readonly ready = this.connected.promise;
  readonly ended = this.finished.promise;
  isDialling = false;
  private readonly totals: LinkTotals;
  private readonly calls: ControlCalls;
  private readonly sender: TransmitSender;
  private readonly receiver: TransmitReceiver;
  private readonly blocks: BlockCalls;
  private readonly reported = { ready: false, peerClosed: false, end: false };

  constructor(
    private readonly settings: LinkSettings,
    identifier: string,
    private readonly server: Server,
    private readonly dialler: Dialler,
    private readonly listener: LinkListener,
  ) {
    const heartbeatTimeoutMs = settings.heartbeatTimeoutsMs.fedlearner;
    const shared = {
      ...settings,
      identifier,
      peerName: `the ${otherRole(settings.role)}`,
      heartbeatTimeoutMs,
      heartbeatIntervalMs: Math.min(LONGEST_HEARTBEAT_INTERVAL_MS, heartbeatTimeoutMs / 12),
      callTimeoutMs: Math.min(LONGEST_CALL_TIMEOUT_MS, heartbeatTimeoutMs / 5),
      silenceLimitMs: heartbeatTimeoutMs / 4,
    };
    const deliver = (message: Message): void => listener.onMessage(message);
    const onFault = (caught: unknown): void => this.fail(toFedbridgeError(caught));
    const onRefused = (code: number): void => this.fail(refusalError(shared.peerName, code));
    const onPeerForgotten = (): void => this.receiver.drop();
    this.totals = new LinkTotals(settings.stats);
    this.calls = new ControlCalls(shared, { onChange: () => this.followState(), onPeerForgotten, onFault });
    this.sender = new TransmitSender(shared, dialler, this.totals, {
      onRoom: () => listener.onRoom(),
      onRefused,
      onFault,
    });
    this.receiver = new TransmitReceiver(settings, this.totals, deliver, onFault);
    this.blocks = new BlockCalls(shared, dialler, { deliver, onRefused });
    this.serve();
  }

  get hasRoom(): boolean {
    return this.sender.hasRoom;
  }

  state(): LinkState {
    return {
      protocol: 'fedlearner',
      state: this.calls.state,
      roundTripMs: this.calls.roundTripMs,
      ...(!this.calls.connection && !this.reported.end && { isUnreachable: true }),
      ...this.totals.counters,
    };
  }

  dial(): void {
    this.isDialling = true;
    this.calls.dial(this.dialler);
  }

  answer(request: CallRequest, caller: string): CallResponse {
    const response = this.calls.answer(request);
    if (!response.code) this.server.trust(caller);
    return response;
  }

  send(message: Message): void {
    if (this.reported.end || message.kind === 'waiting') return;
    if (message.kind === 'block') this.offer(message.name);
    else if (message.kind === 'verdict') this.blocks.handleVerdict(message.accepted);
    else this.sender.send(message);
  }

  release(cost: number): void {
    this.receiver.release(cost);
  }

  close(): void {
    void this.sender.drain().then(() => this.calls.beginClose());
  }

  /** This protocol can tell the peer that we failed, but not why. */
  fail(error: FedbridgeError): void {
    if (this.reported.end) return;
    this.reported.end = true;
    this.calls.stop();
    this.receiver.reportFailure();
    this.receiver.stop();
    if (this.reported.ready) void pause(FAILURE_LINGER_MS).then(this.finished.resolve);
    else this.finished.resolve();
    this.listener.onFailure(error);
  }

  /** The other protocol has been chosen. */
  discard(): void {
    this.reported.end = true;
    this.calls.abandon();
    this.receiver.stop();
  }

  private offer(blockId: string): void {
    this.blocks.offer(blockId, this.calls.connection).then(
      () => this.followState(),
      (caught) => this.fail(toFedbridgeError(caught)),
    );
  }

  private serve(): void {
    const { maxTensorBytes, role } = this.settings;
    const onOversized = (headers: Record<string, unknown>): void => {
      if (headers[IDENTIFIER_HEADER] !== this.calls.peerIdentifier) return;
      const message = `A tensor is over the ${role}'s limit of ${formatBytes(maxTensorBytes)}.`;
      this.fail(publicError('LIMIT_EXCEEDED', `${message} Raise ${flagOf('maxTensorBytes')} (maxTensorBytes).`));
    };
    this.server.serveStream(
      METHODS.transmit,
      { maxMessageBytes: maxTensorBytes + ENVELOPE_BYTES, onOversized },
      (call) => {
        const code = this.admit(call);
        if (code === CODES.OK) return this.receiver.accept(call);
        call.write({ code });
        call.end();
      },
    );
    this.server.serveUnary(METHODS.loadDataBlock, async (call) => {
      if (this.admit(call) === CODES.OK) await this.ready;
      // Another caller may have become the peer during the wait.
      const code = this.admit(call);
      return code === CODES.OK ? this.blocks.answer(call.request) : { code };
    });
  }

  /** The code that a call of a data method gets. */
  private admit(call: { metadata: Metadata; getPeer(): string }): number {
    const { peerIdentifier, state } = this.calls;
    if (!peerIdentifier || call.metadata.get(IDENTIFIER_HEADER)[0] !== peerIdentifier) return CODES.UNIDENTIFIED;
    this.server.trust(call.getPeer());
    return state === 'ERROR' ? CODES.EXCEPTION : CODES.OK;
  }

  private followState(): void {
    const { state } = this.calls;
    if (this.reported.end) return;
    this.sender.recordDepth();
    if (hasConnected(state) && !this.reported.ready) {
      this.reported.ready = true;
      this.connected.resolve();
      // By then the endpoint has chosen this link, and will pass on what the bridge releases.
      setImmediate(() => this.reported.end || this.receiver.open());
    }
    // The peer's CLOSE can overtake its answer to our last block.
    if (hasPeerClosed(state) && !this.reported.peerClosed && !this.blocks.isOffering) {
      this.reported.peerClosed = true;
      this.listener.onPeerClosed();
    }
    if (state !== 'DONE') return;
    this.reported.end = true;
    this.calls.repeatClose();
    void pause(LINGER_MS).then(() => {
      this.calls.stop();
      this.receiver.stop();
      this.finished.resolve();
    });
  }
}

function refusalError(peerName: string, code: number): FedbridgeError {
  const what =
    code === CODES.EXCEPTION
      ? 'it has failed. Its own log says why'
      : `it refused our data with code ${code}, as after a restart. Start both parties again`;
  return publicError('PEER_LOST', `Lost ${peerName}: ${what}.`);
}
