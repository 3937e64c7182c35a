// The `screen` job: what each column of both parties is worth, with no training. Each party bins its columns (bins.ts),
// the leader sums its labels over the follower's bins under encryption (sums.ts), and only the leader learns the result.
import * as z from 'zod';
import { FedbridgeError, invalidArgument, publicError } from '../../core/errors.js';
import { formatCount } from '../../core/text.js';
import { MAX_BINS, MAX_BINS_PER_FEATURE } from '../../crypto/lwe/parameters.js';
import { MAX_VALUE_BINS } from '../../data/features/binning/bins.js';
import { aliasOf } from '../../data/features/binning/tree-inputs.js';
import { encodeLabels, type Target, TargetFitter } from '../../data/features/target.js';
import { allRows, Source } from '../../data/table/source.js';
import { weightsOf } from '../../data/table/weights.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import type { ScreenedColumn, Screening } from '../../metrics/information-value.js';
import { withDefaults } from '../../options/option.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import { shakeHands } from '../../protocol/handshake.js';
import { count, defineMessage, hear, malformed, swap, tell } from '../../protocol/messages.js';
import type { JobContext } from '../../run/context.js';
import { idTermsOf, intersectRows, matchingFeatures, sharedBlocks, verifyRows } from '../common/align.js';
import { checkOutputs } from '../common/outputs.js';
import type { Job } from '../common/run-job.js';
import { binColumns, type BinnedColumn, type BlockRows } from './bins.js';
import { areAlike, labelSumsOf } from './labels.js';
import { SCREEN_OPTIONS, type ScreenConfig } from './options.js';
import { type AliasedColumn, writeAliases, writeScreening } from './output.js';
import { answerWithSums, askForSums, plainSums } from './sums.js';

/** Only the leader's count. */
const DETAILS = defineMessage('handshake', {
  align: z.enum(['psi', 'ordered']),
  bins: z.int().min(2).max(MAX_VALUE_BINS),
});
const OFFER = defineMessage('offer', {
  binCounts: z.array(z.int().min(1).max(MAX_BINS_PER_FEATURE)).min(1).max(MAX_BINS),
  noise: z.number().nonnegative(),
  minRows: count,
  sharesNames: z.boolean(),
});
/** Sent for a few columns at a time, since a message's size is limited. */
const NAMES = defineMessage('names', { columns: z.array(z.object({ name: z.string(), labels: z.array(z.string()) })) });
const COLUMNS_PER_MESSAGE = 8;
const MAX_NAME_LENGTH = 120;
const SCREENED = defineMessage('screened', {});

export interface ScreenResult extends Partial<Screening> {
  rows: number;
  /** On the follower, in place of the rest: its columns, and what the leader calls them. */
  aliases?: AliasedColumn[];
}

interface Party {
  options: ScreenConfig;
  context: JobContext;
  source: Source;
}

export const screenJob: Job<ScreenConfig, ScreenResult> = {
  options: SCREEN_OPTIONS,

  async check({ role, protocol, data, out, report, histogramNoise }) {
    // The common check lets a 0 pass for an option that is off, but here it would be meant to lift the follower's noise.
    if (role === 'leader' && histogramNoise !== undefined)
      throw invalidArgument('--histogram-noise is for the follower alone. Give it there.');
    if (protocol === 'fedlearner')
      throw invalidArgument('fedbridge screen needs its own protocol, so leave out --protocol fedlearner.');
    if (data === undefined) throw invalidArgument("screen needs --data, the table with this party's columns.");
    await checkOutputs({ out, report }, data);
    return { reads: data };
  },

  async run(options, context) {
    const party = { options, context, source: await readData(options, context) };
    const target = options.role === 'leader' ? await targetOf(party) : undefined;
    const result = await context.withPeer((peer) => screenWith(peer, party, target), {
      link: () => ({ protocol: 'fedbridge' }),
    });
    if (target && !result.columns) {
      const fault = 'The shared rows that count all have the same label, so no column can tell them apart.';
      throw new FedbridgeError('INVALID_DATA', fault);
    }
    await (result.aliases ? writeAliases(options, result.aliases) : writeScreening(options, result as Screening));
    return result;
  },
};

async function readData(options: ScreenConfig, { observe }: JobContext): Promise<Source> {
  const { role, data, align } = options;
  observe({ kind: 'phase', phase: 'reading' });
  const source = await Source.open(data, {
    ...options,
    labelColumn: role === 'leader' ? (options.labelColumn ?? 'label') : undefined,
    duplicates: options.duplicates ?? (align === 'ordered' ? 'keep' : 'refuse'),
    idOptional: align === 'ordered' && options.idColumn === undefined,
  });
  if (role === 'follower' && source.first.schema.columns.length === 0)
    throw invalidArgument(`${data} has no column to screen. The follower needs at least one.`);
  return source;
}

async function targetOf({ options, source }: Party): Promise<Target> {
  const fitter = new TargetFitter({ loss: options.loss ?? 'auto', positiveLabel: options.positiveLabel, scale: true });
  for (const id of source.blockIds) {
    const table = await source.read(id);
    fitter.add(table);
    fitter.fitScale(table, allRows(table));
  }
  return fitter.finish();
}

async function screenWith(exchange: Exchange, party: Party, target: Target | undefined): Promise<ScreenResult> {
  const { options, source, context } = party;
  const { role } = options;
  const { align, bins } = withDefaults(SCREEN_OPTIONS, options);
  const { layout, first } = source;
  const own = {
    role,
    command: 'screen',
    terms: idTermsOf(first.ids),
    features: matchingFeatures(options),
    layout,
    workers: 1,
  };
  const { peer, features } = await shakeHands(exchange, own, DETAILS, { align, bins });
  const agreed = target ? { align, bins } : peer;
  if (options.align && options.align !== agreed.align)
    throw publicError(
      'MISMATCH',
      'The parties disagree on --align. The leader sets it, so leave it out on the follower.',
    );
  const blocks = await labelledRows(exchange, party, layout === 'file' && agreed.align === 'psi' && features);
  const rows = blocks.reduce((sum, block) => sum + block.rows.length, 0);
  if (rows === 0) throw publicError('MISMATCH', 'None of the shared rows has a label.');
  if (rows < (options.minOverlap ?? 0))
    throw publicError(
      'MISMATCH',
      `Only ${formatCount(rows)} shared rows have a label, which is below the ${role}'s --min-overlap.`,
    );
  context.observe({ kind: 'phase', phase: 'screening' });
  const screening = { ...party, blocks, rowCount: rows, maxBins: agreed.bins };
  const result = target ? await lead(exchange, screening, target) : await follow(exchange, screening);
  await swap(exchange, SCREENED, {});
  return { ...result, rows };
}

/** The follower learns which rows have a label, as in training, so that it can keep its bins large enough among those. */
async function labelledRows(exchange: Exchange, party: Party, psiFeatures: string[] | false): Promise<BlockRows[]> {
  const { options, source, context } = party;
  const blocks: BlockRows[] = [];
  context.observe({ kind: 'phase', phase: 'matching' });
  for await (const id of sharedBlocks(exchange, options.role, source, context)) {
    const table = await source.read(id);
    const shared = psiFeatures
      ? await intersectRows(exchange, table, options, psiFeatures, context)
      : await verifyRows(exchange, table, id, options.role);
    const own = table.labels && Uint8Array.from(shared, (row) => Number(table.hasLabel(row)));
    await exchange.start();
    if (own) await sendBytes(exchange, 'uses', own);
    const isLabelled = own ?? (await receiveBytes(exchange, 'uses', shared.length));
    await exchange.commit();
    blocks.push({ id, rows: shared.filter((_, at) => isLabelled[at]) });
  }
  return blocks;
}

type Aligned = Party & { blocks: BlockRows[]; rowCount: number; maxBins: number };

const progressTo =
  ({ observe }: JobContext) =>
  (done: number, total: number): void =>
    observe({ kind: 'progress', done, total });

async function follow(exchange: Exchange, party: Aligned): Promise<{ aliases: AliasedColumn[] }> {
  const { options, context, source, blocks, rowCount, maxBins } = party;
  const {
    histogramNoise: noise,
    minBinRows: minRows,
    shareNames = false,
    threads,
  } = withDefaults(SCREEN_OPTIONS, options);
  const columns = await binColumns(source, blocks, { maxBins, minRows });
  const binCounts = columns.map(({ binCount }) => binCount);
  await tell(exchange, OFFER, { binCounts, noise, minRows, sharesNames: shareNames });
  const short = (text: string): string => text.slice(0, MAX_NAME_LENGTH);
  for (let from = 0; shareNames && from < columns.length; from += COLUMNS_PER_MESSAGE) {
    const some = columns.slice(from, from + COLUMNS_PER_MESSAGE);
    await tell(exchange, NAMES, {
      columns: some.map(({ name, labels }) => ({ name: short(name), labels: labels.map(short) })),
    });
  }
  const settings = { rowCount, noise, threads, onProgress: progressTo(context) };
  const queries = await answerWithSums(exchange, columns, settings, options.hosting?.budget);
  context.logger.info(
    `The leader has ${2 * queries} sums over each of ${formatCount(binCounts.reduce((a, b) => a + b))} bins, ` +
      `${noise > 0 ? 'with' : 'without'} noise, and ${shareNames ? "the columns' names and bins" : 'no names'}.`,
  );
  return { aliases: columns.map(({ name, labels }, at) => ({ alias: aliasOf(at), column: name, bins: labels })) };
}

/** There are no `columns` if all the labels are alike. */
async function lead(exchange: Exchange, party: Aligned, target: Target): Promise<Partial<Screening>> {
  const { options, context, source, blocks, rowCount, maxBins } = party;
  const [labels, weights] = [new Float32Array(rowCount), new Float64Array(rowCount).fill(1)];
  let offset = 0;
  for (const { id, rows } of blocks) {
    const table = await source.read(id);
    labels.set(encodeLabels(target, table, rows), offset);
    weights.set(weightsOf(table, rows) ?? [], offset);
    offset += rows.length;
  }
  // To stop here would tell the follower that the labels are alike, so the sums are taken of made-up ones.
  const isFutile = areAlike(labels, weights);
  const summed = isFutile ? labels.map((_, row) => row % 2) : labels;
  const { series, worthOf, ...measuring } = labelSumsOf(target, summed, weights);
  const { binCounts, noise, minRows, sharesNames } = await hear(exchange, OFFER);
  const named: Pick<BinnedColumn, 'name' | 'labels'>[] = [];
  for (let from = 0; sharesNames && from < binCounts.length; from += COLUMNS_PER_MESSAGE)
    named.push(...(await hear(exchange, NAMES)).columns);
  if (sharesNames && binCounts.some((binCount, at) => named[at]?.labels.length !== binCount))
    throw malformed('list of names');
  const settings = { rowCount, noise, threads: options.threads, onProgress: progressTo(context) };
  const sums = await askForSums(
    exchange,
    series,
    binCounts.reduce((a, b) => a + b),
    settings,
  );

  const screened = (
    party: ScreenedColumn['party'],
    column: string,
    ofBins: number[][],
    names?: string[],
  ): ScreenedColumn => {
    const { iv, bins } = worthOf(ofBins);
    return { party, column, iv, bins: bins.map((bin, at) => ({ label: names?.[at] ?? `bin ${at + 1}`, ...bin })) };
  };
  let end = 0;
  const theirs = binCounts.map((binCount, at) => {
    end += binCount;
    const ofBins = sums.map((all) => all.slice(end - binCount, end));
    return screened('follower', named.at(at)?.name ?? aliasOf(at), ofBins, named.at(at)?.labels);
  });
  // Small bins inflate a column's worth, so the leader's columns keep to the follower's limit too.
  const own = (await binColumns(source, blocks, { maxBins, minRows })).map((column) =>
    screened('leader', column.name, plainSums(series, column), column.labels),
  );
  return isFutile ? {} : { ...measuring, columns: [...own, ...theirs].sort((a, b) => b.iv - a.iv) };
}
