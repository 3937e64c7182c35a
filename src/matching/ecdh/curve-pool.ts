import { randomBytes } from 'node:crypto';
import { awaitedLater } from '../../core/deferred.js';
import { publicError } from '../../core/errors.js';
import { ThreadPool } from '../../core/thread-pool.js';
import type * as CurveWorker from './curve-worker.js';
import { POINT_BYTES } from './sizes.js';

/** About 20 ms of work: long beside the cost of a message, and short enough to spread evenly. */
const TASK_POINTS = 128;

/** Worker threads that multiply points by one fresh secret key. The key ends with the pool. */
export class CurvePool {
  private constructor(
    private readonly threads: ThreadPool<typeof CurveWorker>,
    private readonly onMultiplied: (pointCount: number) => void,
  ) {}

  static async start(threadCount: number, onMultiplied: (pointCount: number) => void): Promise<CurvePool> {
    const keySeed = randomBytes(64);
    return new CurvePool(
      await ThreadPool.start('dist/matching/ecdh/curve-worker.js', threadCount, keySeed),
      onMultiplied,
    );
  }

  /** Each id's point under our key. */
  blind(ids: string[]): Promise<Uint8Array> {
    return this.spread(ids.length, (from, to) => this.threads.run('blind', ids.slice(from, to)));
  }

  /** The tag of each of the peer's points under our key too. */
  tag(points: Uint8Array): Promise<Uint8Array> {
    return this.spread(points.length / POINT_BYTES, async (from, to) => {
      // A copy, since posting a view would clone all of the buffer beneath it.
      const tags = await this.threads.run('tag', new Uint8Array(points.subarray(from * POINT_BYTES, to * POINT_BYTES)));
      if (tags) return tags;
      throw publicError('PROTOCOL_VIOLATION', 'The peer sent a blinded id that is not a valid curve point.');
    });
  }

  close(): Promise<void> {
    return this.threads.close();
  }

  private spread(count: number, run: (from: number, to: number) => Promise<Uint8Array>): Promise<Uint8Array> {
    const parts = Array.from({ length: Math.ceil(count / TASK_POINTS) }, async (_, i) => {
      const from = i * TASK_POINTS;
      const to = Math.min(count, from + TASK_POINTS);
      const part = await run(from, to);
      this.onMultiplied(to - from);
      return part;
    });
    return awaitedLater(Promise.all(parts).then((all) => Buffer.concat(all)));
  }
}
