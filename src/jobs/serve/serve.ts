import type { Bridge } from '../../link/connect.js';
import { formatAddress } from '../../core/net/address.js';
import { hasCode, invalidArgument, messageOf } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import { otherRole } from '../../core/role.js';
import { noStats } from '../../core/stats.js';
import { encodeRows } from '../../data/features/preprocess.js';
import type { Target } from '../../data/features/target.js';
import { idsOf } from '../align.js';
import { stoppingAtOnce, withBridge } from '../linked.js';
import { flagOf, loggerOf, observerOf } from '../options.js';
import { Scorer } from '../scoring/scorer.js';
import type { ScoringOptions } from '../scoring/scorer.js';
import { Gatekeeper } from './rate-limiter.js';
import { httpAddress, serveHttp } from './http-api.js';
import { RequestQueue } from './request-queue.js';
import { answerLeader, askFollower } from './rounds.js';
import type { Directory } from './rounds.js';
import { allRows } from '../../data/table/source.js';

const IDLE_ROUND_EVERY_MS = 1000;

export interface ServeOptions extends ScoringOptions {
  http?: string;
  httpToken?: string;
  maxIdsPerMinute?: number;
  auditLog?: string;
}

/** Scores ids online until it is stopped, or the peer stays away for the start timeout. */
export async function serve(options: ServeOptions): Promise<never> {
  const isLeader = options.role === 'leader';
  const misplaced = (isLeader ? (['maxIdsPerMinute', 'auditLog'] as const) : (['http'] as const)).find(
    (name) => options[name] !== undefined,
  );
  if (misplaced)
    throw invalidArgument(
      `${flagOf(misplaced)} is for the ${otherRole(options.role)} alone. Leave it out, or check --role.`,
    );
  const scorer = await Scorer.open(stoppingAtOnce(options), 'serve');
  try {
    const { layout, first: table } = scorer.source;
    if (layout !== 'file') throw invalidArgument('serve holds its rows in memory, so --data must be one file.');
    const rowOf = new Map(idsOf(table).map((id, row) => [id, row]));
    const directory = { rowOf, features: encodeRows(scorer.half.preprocess, table, allRows(table)) };
    return await (isLeader ? lead(scorer, directory, options) : follow(scorer, directory, options));
  } finally {
    await scorer.model.close();
  }
}

async function lead(scorer: Scorer, directory: Directory, options: ServeOptions): Promise<never> {
  const address = httpAddress(options.http, options.httpToken);
  const queue = new RequestQueue();
  const server = await serveHttp(address, options.httpToken, queue, options.stats ?? noStats);
  loggerOf(options).info(`Answering POST http://${formatAddress(address)}/v1/predict once the follower is here.`);
  try {
    return await keepLinked(scorer, (bridge) => {
      const context = scorer.on(bridge);
      return queue.serve(
        (ids) => askFollower(context, directory, scorer.half.target as Target, ids),
        IDLE_ROUND_EVERY_MS,
        bridge.ended,
      );
    });
  } finally {
    server.close();
    server.closeAllConnections();
  }
}

async function follow(scorer: Scorer, directory: Directory, options: ServeOptions): Promise<never> {
  const gatekeeper = await Gatekeeper.open(options.maxIdsPerMinute, options.auditLog);
  const answerForEver = async (bridge: Bridge): Promise<never> => {
    for (const context = scorer.on(bridge); ;) await answerLeader(context, directory, gatekeeper.permit);
  };
  return keepLinked(scorer, answerForEver).finally(() => gatekeeper.close());
}

/** Connects again whenever the peer is lost. Only a process that serves the same run can take its place. */
async function keepLinked(scorer: Scorer, work: (bridge: Bridge) => Promise<never>): Promise<never> {
  const { options, half } = scorer;
  const link = { ...options, runKey: deriveSeed('serve', half.pairing).toString('hex'), expectedRunKey: '' };
  for (;;) {
    try {
      await withBridge(link, async (bridge) => {
        await scorer.meet(bridge, 'serve');
        link.expectedRunKey = link.runKey;
        observerOf(options)({ kind: 'phase', phase: 'serving' });
        return work(bridge);
      });
    } catch (caught) {
      // Once the pair has worked, a peer that fails is only away: its operator can mend it without ours.
      const hasWorked = link.expectedRunKey !== '';
      if (!hasCode(caught, 'PEER_LOST', 'RECEIVE_TIMEOUT') && !(hasWorked && hasCode(caught, 'PEER_FAILED')))
        throw caught;
      loggerOf(options).warn(`${messageOf(caught)} Waiting for the ${otherRole(options.role)} to come back.`);
    }
  }
}
