// Private set intersection by OT extension (KKRT16), in padded buckets, for parties that follow the protocol.
//
//   1. The parties agree on a fresh key, by which each sorts its ids into buckets. They run the base OTs meanwhile.
//   2. For each bucket, the follower puts its ids in a cuckoo table, and learns the tag of the id in each bin.
//   3. The leader pads and shuffles its bucket. For each place it sends the id's tag in each of its three bins.
//   4. The follower looks for those tags among its own, and so learns the shared ids first. It may still refuse.
//   5. The follower marks which of the leader's places are shared.
//
// Buckets are independent. Several are under way at once, which keeps the threads and the connection busy.
import { awaitedLater } from '../../core/deferred.js';
import { freeArrays } from '../../core/tensor.js';
import { ThreadPool } from '../../core/thread-pool.js';
import { CODE_BYTES, setUpReceiver, setUpSender, TAG_BYTES } from '../../crypto/ot/oprf.js';
import { PAGE_IDS, type PackedIds } from '../../data/ids/packed-ids.js';
import { untilAborted } from '../../protocol/abortable.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import { agreeOnContext, Matches, receiveMatches, type Session, type SharedFlags } from '../shared/session.js';
import { type Buckets, emptyBuckets, sharedBytes, sharedWords } from './buckets.js';
import type * as OtWorker from './ot-worker.js';
import { BINS_PER_ITEM, type Parameters, parametersFor } from './parameters.js';

/** The buckets under way at once: 22 MB on the wire, which fills 1 Gbit/s at a round trip of 150 ms. */
const WINDOW = 8;
/** Part of the protocol. Within an iteration, the leader can answer each bucket as soon as it is done. */
const BUCKETS_PER_ITERATION = 32;
/** A thread takes about as long to start as it takes for this many buckets. */
const BUCKETS_PER_THREAD = 4;

export async function intersectByOt(session: Session<PackedIds>): Promise<SharedFlags> {
  const { role, ids, peerCount } = session;
  const parameters = role === 'leader' ? parametersFor(ids.length, peerCount) : parametersFor(peerCount, ids.length);
  const threadCount = Math.min(session.maxThreads, WINDOW, Math.ceil(parameters.bucketCount / BUCKETS_PER_THREAD));
  const pool = await ThreadPool.start<typeof OtWorker>('dist/matching/ot/ot-worker.js', threadCount);
  try {
    const run = new Run(session, parameters, pool, await agreeOnContext(session));
    return await untilAborted(() => (role === 'leader' ? run.lead() : run.follow()), session.signal);
  } finally {
    await pool.close();
  }
}

class Run {
  private readonly buckets: Buckets;
  private readonly slots: OtWorker.Slot[];
  private doneCount = 0;

  constructor(
    private readonly session: Session<PackedIds>,
    private readonly parameters: Parameters,
    private readonly pool: ThreadPool<typeof OtWorker>,
    private readonly context: Uint8Array,
  ) {
    const { bucketCount, capacity, binCount } = parameters;
    this.buckets = emptyBuckets(bucketCount, capacity[session.role]);
    this.slots = Array.from({ length: Math.min(WINDOW, bucketCount) }, () => ({
      corrections: sharedBytes(binCount * CODE_BYTES),
      leaderTags: sharedBytes(capacity.leader * BINS_PER_ITEM * TAG_BYTES),
      binTags: sharedBytes(binCount * TAG_BYTES),
      table: sharedWords(binCount),
    }));
  }

  async lead(): Promise<SharedFlags> {
    const { exchange } = this.session;
    const [keys] = await Promise.all([setUpSender(exchange, this.context), this.fillBuckets()]);
    const answer = async (task: OtWorker.BucketTask): Promise<void> => {
      await this.pool.run('tagPlaces', { ...task, keys });
      await sendBytes(exchange, tagsName(task.bucket), task.slot.leaderTags);
      this.reportBucket();
    };

    for (const tasks of this.iterations()) {
      const answers: Promise<void>[] = [];
      await exchange.start();
      for (const [i, task] of tasks.entries()) {
        if (i >= WINDOW) await answers[i - WINDOW];
        await this.receiveInto(correctionsName(task.bucket), task.slot.corrections);
        answers.push(awaitedLater(answer(task)));
      }
      await Promise.all(answers);
      await exchange.commit();
    }
    return receiveMatches(this.session, this.buckets.rows);
  }

  async follow(): Promise<SharedFlags> {
    const { exchange } = this.session;
    const { bucketCount, capacity } = this.parameters;
    const [keys] = await Promise.all([setUpReceiver(exchange, this.context), this.fillBuckets()]);
    const matches = new Matches(this.session, bucketCount * capacity.leader);
    const choose = async (bucket: number): Promise<void> => {
      if (bucket < bucketCount) await this.pool.run('chooseBins', { ...this.taskOf(bucket), keys });
    };
    const compare = async (task: OtWorker.BucketTask): Promise<void> => {
      await this.receiveInto(tagsName(task.bucket), task.slot.leaderTags);
      const found = await this.pool.run('findMatches', task);
      for (let i = 0; i < found.length; i += 2) matches.add(found[i], found[i + 1]);
      this.reportBucket();
    };

    // Each slot serves its buckets in turn. Its promise settles when the next one is ready to be sent.
    const ready = this.slots.map((_, bucket) => awaitedLater(choose(bucket)));
    for (const tasks of this.iterations()) {
      await exchange.start();
      for (const task of tasks) {
        const { bucket } = task;
        await ready[bucket % WINDOW];
        await sendBytes(exchange, correctionsName(bucket), task.slot.corrections);
        ready[bucket % WINDOW] = awaitedLater(compare(task).then(() => choose(bucket + WINDOW)));
      }
      await exchange.commit();
    }
    await Promise.all(ready);
    return matches.send();
  }

  /** A task holds a copy of its page, so only a few wait at once. */
  private async fillBuckets(): Promise<void> {
    const { buckets, context } = this;
    const { ids } = this.session;
    let next = 0;
    const addPages = async (): Promise<void> => {
      for (let number; (number = next++) < ids.pages.length;) {
        await this.pool.run('addPage', { buckets, page: ids.page(number), firstRow: number * PAGE_IDS, context });
      }
    };
    await Promise.all(Array.from({ length: 2 * WINDOW }, addPages));
  }

  private *iterations(): Iterable<OtWorker.BucketTask[]> {
    const { bucketCount } = this.parameters;
    for (let first = 0; first < bucketCount; first += BUCKETS_PER_ITERATION) {
      const length = Math.min(BUCKETS_PER_ITERATION, bucketCount - first);
      yield Array.from({ length }, (_, i) => this.taskOf(first + i));
    }
  }

  private taskOf(bucket: number): OtWorker.BucketTask {
    return { buckets: this.buckets, bucket, slot: this.slots[bucket % WINDOW] };
  }

  private async receiveInto(name: string, target: Uint8Array): Promise<void> {
    const bytes = await receiveBytes(this.session.exchange, name, target.length);
    target.set(bytes);
    freeArrays([bytes]);
  }

  private reportBucket(): void {
    this.session.onProgress(++this.doneCount / this.parameters.bucketCount);
  }
}

const correctionsName = (bucket: number): string => `ot_corrections_${bucket % BUCKETS_PER_ITERATION}`;
const tagsName = (bucket: number): string => `ot_tags_${bucket % BUCKETS_PER_ITERATION}`;
