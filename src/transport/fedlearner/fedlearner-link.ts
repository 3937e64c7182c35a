import type { Metadata } from '@grpc/grpc-js';
import { CODES } from '../../channel/control.js';
import { Tally } from '../../channel/link.js';
import type { Link, LinkListener, LinkState } from '../../channel/link.js';
import type { Message } from '../../channel/message.js';
import { hasConnected, hasPeerClosed } from '../../channel/states.js';
import { pause } from '../../core/clock.js';
import { deferred } from '../../core/deferred.js';
import { publicError, toFedbridgeError } from '../../core/errors.js';
import type { FedbridgeError } from '../../core/errors.js';
import { otherRole } from '../../core/role.js';
import { formatBytes } from '../../core/text.js';
import type { Dialler } from '../dialler.js';
import { METHODS } from '../methods.js';
import type { CallRequest, CallResponse } from '../methods.js';
import type { Server } from '../server.js';
import type { LinkSettings } from '../settings.js';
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

/** The link to a peer that speaks Fedlearner's protocol. */
export class FedlearnerLink implements Link {
  private readonly connected = deferred();
  private readonly finished = deferred();
  readonly ready = this.connected.promise;
  readonly ended = this.finished.promise;
  isDialling = false;
  private readonly tally: Tally;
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
    const onRefused = (code: number): void =>
      this.fail(
        publicError('PEER_LOST', `Lost ${shared.peerName}: it refused our data with code ${code}, as after a restart.`),
      );
    this.tally = new Tally(settings.stats);
    this.calls = new ControlCalls(shared, { onChange: () => this.followState(), onFault });
    this.sender = new TransmitSender(shared, dialler, this.tally, { onRoom: () => listener.onRoom(), onRefused });
    this.receiver = new TransmitReceiver(settings, this.tally, deliver, onFault);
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
      ...this.tally.totals,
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
    if (message.kind === 'block') void this.blocks.offer(message.name);
    else if (message.kind === 'verdict') this.blocks.handleVerdict(message.accepted);
    else this.sender.send(message);
  }

  release(cost: number): void {
    this.receiver.release(cost);
  }

  close(): void {
    void this.sender.drain().then(() => this.calls.beginClose());
  }

  /** This protocol has no way to tell the peer why. */
  fail(error: FedbridgeError): void {
    if (this.reported.end) return;
    this.reported.end = true;
    this.finish();
    this.listener.onFailure(error);
  }

  /** The other protocol has been chosen. */
  discard(): void {
    this.reported.end = true;
    this.calls.abandon();
    this.receiver.stop();
  }

  private serve(): void {
    const { maxTensorBytes, role } = this.settings;
    const onOversized = (headers: Record<string, unknown>): void => {
      if (headers[IDENTIFIER_HEADER] !== this.calls.peerIdentifier) return;
      const message = `A tensor is over the ${role}'s limit of ${formatBytes(maxTensorBytes)}.`;
      this.fail(publicError('LIMIT_EXCEEDED', `${message} Raise --max-tensor-bytes (maxTensorBytes).`));
    };
    this.server.serveStream(
      METHODS.transmit,
      { maxMessageBytes: maxTensorBytes + ENVELOPE_BYTES, onOversized },
      (call) => {
        if (this.isPeer(call.metadata, call.getPeer())) return this.receiver.accept(call);
        call.write({ code: CODES.UNIDENTIFIED });
        call.end();
      },
    );
    this.server.serveUnary(METHODS.loadDataBlock, async (call) => {
      if (!this.isPeer(call.metadata, call.getPeer())) return { code: CODES.UNIDENTIFIED };
      await this.ready;
      return this.blocks.answer(call.request);
    });
  }

  private isPeer(metadata: Metadata, caller: string): boolean {
    const { peerIdentifier } = this.calls;
    const isPeer = peerIdentifier !== undefined && metadata.get(IDENTIFIER_HEADER)[0] === peerIdentifier;
    if (isPeer) this.server.trust(caller);
    return isPeer;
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
    if (hasPeerClosed(state) && !this.reported.peerClosed) {
      this.reported.peerClosed = true;
      this.listener.onPeerClosed();
    }
    if (state !== 'DONE') return;
    this.reported.end = true;
    void Promise.all([this.calls.repeatClose(), pause(LINGER_MS)]).then(() => this.finish());
  }

  private finish(): void {
    this.calls.stop();
    this.receiver.stop();
    this.finished.resolve();
  }
}
