import { MAX_NAME_BYTES, violation } from '../../channel/message.js';
import type { ControlMessage } from '../../channel/message.js';
import { pause } from '../../../core/clock.js';
import { deferred } from '../../../core/deferred.js';
import type { Deferred } from '../../../core/deferred.js';
import type { Connection } from '../grpc/connection.js';
import type { Dialler } from '../grpc/dialler.js';
import { METHODS, messageType } from '../grpc/methods.js';
import type { SendRequest, SendResponse } from '../grpc/methods.js';
import { IDENTIFIER_HEADER, encodeStatus, isSuccess } from './envelopes.js';

const REQUEST = messageType<{ count?: number; blockId?: string }>('fedlearner.common.LoadDataBlockRequest');

export interface BlockEvents {
  deliver(signal: ControlMessage): void;
  onRefused(code: number): void;
}

/** Carries block offers and their verdicts as LoadDataBlock calls, which count the blocks accepted so far. */
export class BlockCalls {
  isOffering = false;
  private offeredCount = 0;
  private expectedCount = 0;
  private pendingOffer?: Deferred<boolean> & { id: string };

  constructor(
    private readonly settings: { identifier: string; token: string; callTimeoutMs: number },
    private readonly dialler: Dialler,
    private readonly events: BlockEvents,
  ) {}

  /**
   * `watched` is a connection that its owner drops once it stops answering heartbeats. It is tried first, since a new
   * connection costs as much as a training step.
   */
  async offer(blockId: string, watched: Connection | undefined): Promise<void> {
    const payload = REQUEST.serialize({ count: this.offeredCount || undefined, blockId: blockId || undefined });
    this.isOffering = true;
    let response = watched && (await this.call(watched, payload).catch(() => undefined));
    if (!response) {
      await this.dialler.keepTrying(
        async (connection) => (response = await this.callAndWatch(connection, payload)) !== undefined,
      );
    }
    this.isOffering = false;
    if (!response) return;
    if (response.code) return this.events.onRefused(response.code);
    const accepted = isSuccess(response.payload);
    if (accepted) this.offeredCount++;
    this.events.deliver({ kind: 'verdict', accepted });
  }

  async answer({ payload }: SendRequest): Promise<SendResponse> {
    const { count = 0, blockId = '' } = REQUEST.deserialize(payload);
    if (count < this.expectedCount) return { payload: encodeStatus(true) };
    if (count > this.expectedCount || (this.pendingOffer && this.pendingOffer.id !== blockId)) {
      throw violation(`block ${count} was offered out of turn`);
    }
    if (Buffer.byteLength(blockId) > MAX_NAME_BYTES) return { payload: encodeStatus(false) };
    const isRetry = this.pendingOffer !== undefined;
    const { promise } = (this.pendingOffer ??= { id: blockId, ...deferred<boolean>() });
    if (!isRetry) this.events.deliver({ kind: 'block', name: blockId });
    return { payload: encodeStatus(await promise) };
  }

  handleVerdict(accepted: boolean): void {
    if (accepted) this.expectedCount++;
    this.pendingOffer?.resolve(accepted);
    this.pendingOffer = undefined;
  }

  /** Fedlearner may take long to find a block, and would queue it twice if asked again meanwhile, so there is no deadline. */
  private call(connection: Connection, payload: Buffer): Promise<SendResponse> {
    return connection.call(METHODS.loadDataBlock, { payload }, Infinity, {
      [IDENTIFIER_HEADER]: this.settings.identifier,
    });
  }

  /** Gives up only when the connection stops answering heartbeats, which have no identifier so that they change nothing. */
  private async callAndWatch(connection: Connection, payload: Buffer): Promise<SendResponse | undefined> {
    const { token, callTimeoutMs } = this.settings;
    const settled = new AbortController();
    const watch = async (): Promise<undefined> => {
      for (;;) {
        await pause(callTimeoutMs, settled.signal);
        if (settled.signal.aborted) return;
        await connection.call(METHODS.call, { type: 'HEARTBEAT', token }, callTimeoutMs);
      }
    };
    return Promise.race([this.call(connection, payload), watch()]).finally(() => settled.abort());
  }
}
