// Prediction with several workers. Each block is a unit of work, which the leader's rank 0 hands to a free pair.
import { randomBytes } from 'node:crypto';
import * as z from 'zod';
import type { Exchange } from '../../link/bridge/exchange.js';
import type { WorkerRegistry } from '../../cluster/worker-registry.js';
import type { Assignment } from '../../cluster/notices.js';
import { workerLink } from '../../cluster/settings.js';
import type { ClusterSettings } from '../../cluster/settings.js';
import type { UnitQueue } from '../../cluster/units.js';
import { Bridge } from '../../link/connect.js';
import { pause } from '../../core/clock.js';
import { FedbridgeError, toFedbridgeError } from '../../core/errors.js';
import type { Prediction } from '../scoring/predictions.js';
import { defineMessage, hear, tell } from '../../protocol/messages.js';
import { followBlocks, leadBlock, withPredictingPeer } from './score-block.js';
import type { Predictor, ScoredBlock } from './score-block.js';

const LOOK_EVERY_MS = 50;
/** From rank 0 to a worker of its own party: the block to score. */
const UNIT = defineMessage('unit', { id: z.string() });

/** Until the signal aborts, rank 0 gives each worker that turns up its work: on the leader, units from the queue. */
export async function assignWorkers(
  registry: WorkerRegistry,
  queue: UnitQueue<ScoredBlock> | undefined,
  signal: AbortSignal,
): Promise<void> {
  const feeding: Promise<void>[] = [];
  for (; !signal.aborted && !registry.failure; await pause(LOOK_EVERY_MS, signal)) {
    for (const rank of queue?.isOver ? [] : registry.waiting) {
      const assignment = {
        key: randomBytes(8).toString('hex'),
        members: [{ rank, address: registry.memberOf(rank)?.address ?? '' }],
      };
      const gone = new AbortController();
      registry.assign(rank, assignment, (error) => gone.abort(error));
      if (queue) feeding.push(feed(registry, assignment, queue, gone, signal));
    }
  }
  if (registry.failure) throw registry.failure;
  await Promise.all(feeding);
}

async function feed(
  registry: WorkerRegistry,
  { key, members }: Assignment,
  queue: UnitQueue<ScoredBlock>,
  gone: AbortController,
  over: AbortSignal,
): Promise<void> {
  const [{ rank, address }] = members;
  const lost = new FedbridgeError('PEER_LOST', `Lost worker ${rank} of this party.`);
  const drop = (): void => gone.abort(lost);
  over.addEventListener('abort', drop, { signal: gone.signal });
  try {
    const bridge = await Bridge.connect(workerLink(registry.settings, { peer: address }, key, gone.signal));
    await queue.serve((id) => scoreRemotely(bridge, id).catch(() => Promise.reject(registry.failure ?? lost)));
  } catch {
    if (!queue.isOver) registry.settings.logger.warn(`${lost.message} Any block of its goes back in the queue.`);
    drop();
    registry.dismiss(rank);
  }
}

async function scoreRemotely(worker: Exchange, id: string): Promise<ScoredBlock> {
  await tell(worker, UNIT, { id });
  await worker.start();
  const [predictions, logits, labels] = await Promise.all(
    ['predictions', 'logits', 'labels'].map(async (name) => (await worker.receive(name)).data),
  );
  await worker.commit();
  const parsed = JSON.parse(Buffer.from(predictions as Uint8Array).toString()) as Prediction[];
  return { predictions: parsed, logits: logits as Float32Array, labels: labels as Float32Array };
}

/** One assignment of a rank above 0. It lasts until rank 0 ends it. */
export async function predictAsWorker(
  scorer: Predictor,
  cluster: ClusterSettings,
  { key, members }: Assignment,
  signal: AbortSignal,
): Promise<void> {
  await withPredictingPeer(scorer, { signal }, async (peer) => {
    if (scorer.options.role === 'follower') return void (await followBlocks(peer, scorer));
    // It asks for work only once its pair is there, so that no unit waits for a pair that never forms.
    const master = await Bridge.connect(workerLink(cluster, { listen: members[0].address }, key, signal));
    try {
      for (;;) await scoreForMaster(master, peer, scorer);
    } catch (caught) {
      await master.fail(new FedbridgeError('PEER_LOST', toFedbridgeError(caught).message));
      throw caught;
    }
  });
}

async function scoreForMaster(master: Exchange, peer: Exchange, scorer: Predictor): Promise<void> {
  const { id } = await hear(master, UNIT);
  const { predictions, logits, labels } = await leadBlock(peer, scorer, id);
  const bytes = Buffer.from(JSON.stringify(predictions));
  await master.start();
  await master.send('predictions', { dtype: 'uint8', shape: [bytes.length], data: bytes });
  await master.send('logits', { dtype: 'float32', shape: [logits.length], data: logits });
  await master.send('labels', { dtype: 'float32', shape: [labels.length], data: labels });
  await master.commit();
}
