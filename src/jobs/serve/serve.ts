// The `serve` job. The leader answers HTTP requests for ids, and asks the follower for its half of each in rounds.
import { hasCode, invalidArgument } from '../../core/errors.js';
import { formatAddress } from '../../core/net/address.js';
import { deriveSeed } from '../../core/random.js';
import { noStats } from '../../core/stats.js';
import { encodeRows } from '../../data/features/preprocess.js';
import type { Target } from '../../data/features/target.js';
import { IdIndex } from '../../data/ids/id-index.js';
import { allRows, idsOf } from '../../data/table/source.js';
import type { Bridge } from '../../link/connect.js';
import type { Job } from '../common/run-job.js';
import { Scorer, checkScoringOptions } from '../scoring/scorer.js';
import { httpAddress, serveHttp } from './http-api.js';
import { SERVE_OPTIONS } from './options.js';
import type { ServeOptions } from './options.js';
import { RateLimiter } from './rate-limiter.js';
import { RequestQueue } from './request-queue.js';
import { answerLeader, askFollower } from './rounds.js';
import type { RowsById } from './rounds.js';

const IDLE_ROUND_EVERY_MS = 1000;

/** Scores ids online until it is stopped, or the peer stays away for the start timeout. */
export const serveJob: Job<ServeOptions, never> = {
  options: SERVE_OPTIONS,

  check(options) {
    checkScoringOptions('serve', options);
    return { reads: options.from };
  },

  async run(options, context) {
    const scorer = await Scorer.open('serve', options, context);
    try {
      const { layout, first: table } = scorer.source;
      if (layout !== 'file') throw invalidArgument('serve holds its rows in memory, so --data must be one file.');
      const ids = idsOf(table);
      const rows = { ids, rowOf: IdIndex.of(ids), features: encodeRows(scorer.half.preprocess, table, allRows(table)) };
      scorer.drift.add(table, allRows(table));
      scorer.drift.warn(context.logger);
      return await (options.role === 'leader' ? lead(scorer, rows, options) : follow(scorer, rows, options));
    } finally {
      await scorer.model.close();
    }
  },
};

async function lead(scorer: Scorer, rows: RowsById, options: ServeOptions): Promise<never> {
  const address = httpAddress(options.http, options.httpToken);
  const queue = new RequestQueue(rows.ids.columns);
  const server = await serveHttp(address, options.httpToken, queue, options.stats ?? noStats);
  scorer.context.logger.info(`Answering POST http://${formatAddress(address)}/v1/predict once the follower is here.`);
  try {
    return await keepLinked(scorer, (bridge) => {
      const context = scorer.on(bridge);
      return queue.serve(
        (ids) => askFollower(context, rows, scorer.half.target as Target, ids),
        IDLE_ROUND_EVERY_MS,
        bridge.ended,
      );
    });
  } finally {
    server.close();
    server.closeAllConnections();
  }
}

async function follow(scorer: Scorer, rows: RowsById, options: ServeOptions): Promise<never> {
  const limiter = await RateLimiter.open(options.maxIdsPerMinute, options.auditLog);
  const answerForEver = async (bridge: Bridge): Promise<never> => {
    for (const context = scorer.on(bridge); ;) await answerLeader(context, rows, limiter.permit);
  };
  return keepLinked(scorer, answerForEver).finally(() => limiter.close());
}

/** Connects again whenever the peer is lost. Only a process that serves the same run can take its place. */
function keepLinked(scorer: Scorer, work: (bridge: Bridge) => Promise<never>): Promise<never> {
  const { context, half } = scorer;
  const runKey = deriveSeed('serve', half.pairing).toString('hex');
  let hasWorked = false;
  return context.withPeer(
    async (bridge) => {
      await scorer.shakeHands(bridge);
      hasWorked = true;
      context.observe({ kind: 'phase', phase: 'serving' });
      return work(bridge);
    },
    {
      link: () => ({ protocol: 'fedbridge', runKey, expectedRunKey: hasWorked ? runKey : '' }),
      // Once the pair has worked, a peer that fails is only away: its operator can mend it without ours.
      reconnectsAfter: (error) =>
        hasCode(error, 'PEER_LOST', 'RECEIVE_TIMEOUT', ...(hasWorked ? (['PEER_FAILED'] as const) : [])),
    },
  );
}
