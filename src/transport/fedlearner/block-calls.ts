import { MAX_NAME_BYTES, violation } from '../../channel/message.js';
import type { Signal } from '../../channel/message.js';
import { deferred } from '../../core/deferred.js';
import type { Deferred } from '../../core/deferred.js';
import type { Dialler } from '../dialler.js';
import { METHODS, messageType } from '../methods.js';
import type { SendRequest, SendResponse } from '../methods.js';
import { IDENTIFIER_HEADER, encodeOutcome, isSuccess } from './envelopes.js';

const REQUEST = messageType<{ count?: number; blockId?: string }>('fedlearner.common.LoadDataBlockRequest');

export interface BlockEvents {
  deliver(signal: Signal): void;
  onRefused(code: number): void;
}

/** Carries block offers and their verdicts as LoadDataBlock calls, which count the blocks accepted so far. */
export class BlockCalls {
  private offeredCount = 0;
  private expectedCount = 0;
  private judging?: Deferred<boolean> & { id: string };

  constructor(
    private readonly settings: { identifier: string; callTimeoutMs: number },
    private readonly dialler: Dialler,
    private readonly events: BlockEvents,
  ) {}

  offer(blockId: string): Promise<void> {
    const { identifier, callTimeoutMs } = this.settings;
    const payload = REQUEST.serialize({ count: this.offeredCount || undefined, blockId: blockId || undefined });
    return this.dialler.keepTrying(async (connection) => {
      const headers = { [IDENTIFIER_HEADER]: identifier };
      const response = await connection.call(METHODS.loadDataBlock, { payload }, callTimeoutMs, headers);
      if (response.code) this.events.onRefused(response.code);
      else {
        const accepted = isSuccess(response.payload);
        if (accepted) this.offeredCount++;
        this.events.deliver({ kind: 'verdict', accepted });
      }
      return true;
    });
  }

  async answer({ payload }: SendRequest): Promise<SendResponse> {
    const { count = 0, blockId = '' } = REQUEST.deserialize(payload);
    if (count < this.expectedCount) return { payload: encodeOutcome(true) };
    if (count > this.expectedCount || (this.judging && this.judging.id !== blockId)) {
      throw violation(`block ${count} was offered out of turn`);
    }
    if (Buffer.byteLength(blockId) > MAX_NAME_BYTES) return { payload: encodeOutcome(false) };
    const isRetry = this.judging !== undefined;
    const { promise } = (this.judging ??= { ...deferred<boolean>(), id: blockId });
    if (!isRetry) this.events.deliver({ kind: 'block', name: blockId });
    return { payload: encodeOutcome(await promise) };
  }

  handleVerdict(accepted: boolean): void {
    if (accepted) this.expectedCount++;
    this.judging?.resolve(accepted);
    this.judging = undefined;
  }
}
