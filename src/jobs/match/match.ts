// The `match` job: it finds the ids that the two parties share, or only how many. It stores nothing but its result.
import { invalidArgument } from '../../core/errors.js';
import { formatCount, inputName } from '../../core/text.js';
import type { RowIds } from '../../data/ids/row-ids.js';
import { idsOf, Source } from '../../data/table/source.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { countShared, SAMPLE_IDS } from '../../matching/count.js';
import { intersect, MAX_IDS } from '../../matching/intersect.js';
import { termsOf } from '../../options/option.js';
import { MATCH_DETAILS, shakeHands } from '../../protocol/handshake.js';
import { MATCHED, swap } from '../../protocol/messages.js';
import type { JobContext } from '../../run/context.js';
import { idTermsOf, matchingFeatures, matchingOptions, warnOfUnmatchedIds } from '../common/align.js';
import { checkOutputs } from '../common/outputs.js';
import type { Job } from '../common/run-job.js';
import { MATCH_OPTIONS } from './options.js';
import type { MatchConfig } from './options.js';
import { writeSharedIds } from './output.js';

export interface MatchResult {
  /** The number of this party's ids. */
  own: number;
  peer: number;
  shared: number;
  /** If `shared` is estimated from a sample, the range that holds the true count 95 times in 100. */
  interval?: [least: number, most: number];
}

export const matchJob: Job<MatchConfig, MatchResult> = {
  options: MATCH_OPTIONS,

  async check({ protocol, data, out, countOnly }) {
    if (protocol === 'fedlearner')
      throw invalidArgument('fedbridge match needs its own protocol, so leave out --protocol fedlearner.');
    if (data === undefined) throw invalidArgument("match needs --data, the table with this party's ids.");
    if (out !== undefined && countOnly)
      throw invalidArgument('--count-only finds no ids to write, so leave out --out.');
    await checkOutputs({ out }, data);
    return { reads: data };
  },

  async run(options, context) {
    const ids = await readIds(options, context);
    const { rows, ...result } = await context.withPeer((peer) => matchWith(peer, ids, options, context), {
      link: () => ({ protocol: 'fedbridge' }),
    });
    if (rows) warnOfUnmatchedIds(ids, { rows, peerCount: result.peer }, options.role, context.logger);
    if (rows && options.out !== undefined) await writeSharedIds(options.out, ids, rows, context);
    return result;
  },
};

async function readIds(options: MatchConfig, { logger, observe }: JobContext): Promise<RowIds> {
  observe({ kind: 'phase', phase: 'reading' });
  const source = await Source.open(options.data, { ...options, columns: [], idOptional: false, maxRows: MAX_IDS });
  if (source.layout === 'blocks') {
    throw invalidArgument(`${options.data} is a directory of blocks, which are joined already. Give match one table.`);
  }
  logger.info(`Read ${formatCount(source.first.rowCount)} ids from ${inputName(options.data)}.`);
  return idsOf(source.first);
}

async function matchWith(
  exchange: Exchange,
  ids: RowIds,
  options: MatchConfig,
  context: JobContext,
): Promise<MatchResult & { rows?: Int32Array }> {
  const { role, countOnly, exact = false, threads } = options;
  const terms = [...termsOf(MATCH_OPTIONS, options), ...idTermsOf(ids)];
  const own = {
    role,
    command: 'match',
    terms,
    features: matchingFeatures(options),
    layout: 'file',
    workers: 1,
  } as const;
  const { features, peer } = await shakeHands(exchange, own, MATCH_DETAILS, { exact });
  context.observe({ kind: 'phase', phase: 'matching' });

  const matching = { ...matchingOptions(ids, options, features, context), threads };
  const isExact = role === 'leader' ? exact : peer.exact;
  const { peerCount, ...found } = countOnly
    ? await countShared(exchange, matching, isExact ? Infinity : SAMPLE_IDS)
    : await intersect(exchange, matching).then((result) => ({ ...result, shared: result.rows.length }));
  // The leader may still refuse the result, and then the follower must not report it either.
  await swap(exchange, MATCHED, {});
  return { own: ids.length, peer: peerCount, ...found };
}
