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
import { sendBytes } from '../../protocol/bytes.js';
import { count, defineMessage, hear, tell } from '../../protocol/messages.js';
import { followBlocks, leadBlock, withPredictingPeer } from './score-block.js';
import type { Predictor } from './predictor.js';
import type { ScoredBlock } from './score-block.js';

const LOOK_EVERY_MS = 50;
/** From rank 0 to a worker of its own party: the block to score. */
const UNIT = defineMessage('unit', { id: z.string() });
/** The answer. An iteration follows with the tensors that it names: the CSV's pieces, and what was measured. */
const SCORED = defineMessage('scored', {
  rowCount: count,
  fallbackCount: count,
  sharedCount: count,
  pieceCount: count,
  measures: z.array(z.string()),
});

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
  const { sharedCount, pieceCount, measures, ...counts } = await hear(worker, SCORED);
  await worker.start();
  const texts: string[] = [];
  for (let at = 0; at < pieceCount; at++)
    texts.push(Buffer.from((await worker.receive(`piece.${at}`)).data as Uint8Array).toString());
  const measured: Record<string, unknown> = {};
  for (const name of measures) measured[name] = (await worker.receive(name)).data.slice();
  await worker.commit();
  return { ...counts, header: texts[0], pieces: texts.slice(1), measured: { ...measured, rowCount: sharedCount } };
}

/** One assignment of a rank above 0. It lasts until rank 0 ends it. */
export async function predictAsWorker(
  predictor: Predictor,
  cluster: ClusterSettings,
  { key, members }: Assignment,
  signal: AbortSignal,
): Promise<void> {
  await withPredictingPeer(predictor, { signal }, async (peer) => {
    if (predictor.options.role === 'follower') return void (await followBlocks(peer, predictor));
    // It asks for work only once its pair is there, so that no unit waits for a pair that never forms.
    const master = await Bridge.connect(workerLink(cluster, { listen: members[0].address }, key, signal));
    try {
      for (;;) await scoreForMaster(master, peer, predictor);
    } catch (caught) {
      await master.fail(new FedbridgeError('PEER_LOST', toFedbridgeError(caught).message));
      throw caught;
    }
  });
}

async function scoreForMaster(master: Exchange, peer: Exchange, predictor: Predictor): Promise<void> {
  const { id } = await hear(master, UNIT);
  const { header, pieces, measured, ...counts } = await leadBlock(peer, predictor, id);
  const texts = [header, ...pieces];
  const arrays = Object.entries(measured).filter((entry): entry is [string, Float32Array] =>
    ArrayBuffer.isView(entry[1]),
  );
  const measures = arrays.map(([name]) => name);
  await tell(master, SCORED, { ...counts, sharedCount: measured.rowCount, pieceCount: texts.length, measures });
  await master.start();
  for (const [at, text] of texts.entries()) await sendBytes(master, `piece.${at}`, Buffer.from(text));
  for (const [name, data] of arrays)
    await master.send(name, {
      dtype: data instanceof Float32Array ? 'float32' : 'float64',
      shape: [data.length],
      data,
    });
  await master.commit();
}
