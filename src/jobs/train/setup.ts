// All that a party does before it waits for anyone: it reads its data, and prepares its method.
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { packagePath } from '../../core/package-path.js';
import { deriveSeed } from '../../core/random.js';
import { flagOf, formatCount, inputName } from '../../core/text.js';
import { warnOfLabelAmongFeatures } from '../../data/checks/label-checks.js';
import type { Target } from '../../data/features/target.js';
import type { Logger } from '../../core/logger.js';
import type { Preprocess } from '../../data/features/preprocess.js';
import { fold } from '../../data/read/cells.js';
import type { Schema } from '../../data/table/table.js';
import { CheckpointStore } from '../../run/store/checkpoint-store.js';
import { Source } from '../../data/table/source.js';
import { chooseBlocks } from '../../fedlearner/blocks/catalog.js';
import type { Party, Trainer, TrainingOptions } from '../../methods/method.js';
import { pick, withDefaults } from '../../options/option.js';
import type { OptionTable, Values } from '../../options/option.js';
import { TRAINING_OPTIONS, runDirectoryOf } from '../../options/training.js';
import type { JobContext } from '../../run/context.js';
import { epochsOf, lengthOptionOf, scheduleFrom } from '../../run/training/schedule.js';
import type { Schedule } from '../../run/training/schedule.js';
import { readPrevious } from './init-from.js';
import { methodOf } from './options.js';

/** A party that is ready to train. */
export interface Training extends Party {
  context: JobContext;
  /** The options that its method takes. */
  table: OptionTable;
  trainer: Trainer;
  /** What a resumed run, or another worker, must have alike. */
  fingerprint(schedule: Schedule, secret: Uint8Array | undefined): Promise<Values>;
}

export async function readParty(options: TrainingOptions, { logger, observe }: JobContext): Promise<Party> {
  const { role, data, align } = options;
  observe({ kind: 'phase', phase: 'reading' });
  if (data === undefined) logger.info('No --data was given, so this party trains on the bundled example.');
  const previous = await readPrevious(options);
  const reading = {
    ...options,
    schema: previous?.preprocess.schema,
    idColumn: options.idColumn ?? previous?.idColumn,
    idFormat: options.idFormat ?? previous?.idFormat,
    labelColumn: role === 'leader' ? (options.labelColumn ?? previous?.labelColumn ?? 'label') : undefined,
    duplicates: options.duplicates ?? (align === 'ordered' ? 'keep' : 'refuse'),
    idOptional: align === 'ordered' && options.idColumn === undefined,
  } as const;
  const sinceMs = performance.now();
  const path = data ?? packagePath(`models/${role}.csv`);
  const chosen = await chooseBlocks(path, options, logger);
  const open = (schema?: Schema): Promise<Source> =>
    Source.open(chosen?.dir ?? path, { ...reading, schema }, chosen?.blockIds ?? options.dataPathWildcard);
  let source = await open();
  const earlierSchema = await schemaOfReleasedRun(options, source.first.schema, logger);
  if (earlierSchema) source = await open(earlierSchema);
  const { first, blockIds, layout } = source;
  const columnCount = first.schema.columns.length;
  const size = layout === 'file' ? `${formatCount(first.rowCount)} rows` : `${formatCount(blockIds.length)} blocks`;
  if (data !== undefined)
    logger.info(`Read ${size} with ${formatCount(columnCount)} feature columns from ${inputName(data)}.`);
  if (role === 'follower' && columnCount === 0) {
    throw new FedbridgeError('INVALID_DATA', `${first.path} has no feature column. The follower needs at least one.`);
  }
  if (role === 'follower') warnOfLabelAmongFeatures(first, logger, options.labelColumn);
  return { options, source, previous, readMs: performance.now() - sinceMs, logger };
}

/**
 * The first release took some columns, such as durations, for another kind than we do. Resolves to its schema if one of
 * its runs is about to resume with such a column, so that the run goes on with the data as it knew it.
 */
async function schemaOfReleasedRun(
  options: TrainingOptions,
  { columns }: Schema,
  logger: Logger,
): Promise<Schema | undefined> {
  if (options.fresh) return undefined;
  const store = new CheckpointStore<{ profile?: unknown; preprocess?: Preprocess }, never>(
    runDirectoryOf(options),
    logger,
  );
  const plan = (await store.readPlan())?.value;
  const schema = plan?.profile ? undefined : plan?.preprocess?.schema;
  if (schema?.columns.map(({ name }) => name).join() !== columns.map(({ name }) => name).join()) return undefined;
  const changed = columns.filter(({ kind, unit }, at) => unit || kind !== schema.columns[at].kind);
  // A column that the user has made a category is a change to refuse.
  const isAsked = changed.some(({ name }) => options.categorical?.map(fold).includes(fold(name)));
  return changed.length > 0 && !isAsked ? schema : undefined;
}

export async function prepareTraining(party: Party, context: JobContext): Promise<Training> {
  const { options, source } = party;
  const method = methodOf(options);
  const table = { ...TRAINING_OPTIONS, ...method.options };
  const trainer = await method.prepare(party);
  const dataDigests: Partial<Record<Schedule['align'], Promise<string>>> = {};

  async function fingerprint(schedule: Schedule, secret: Uint8Array | undefined): Promise<Values> {
    const inForce = withDefaults(table, { ...schedule, ...pick(table, options) });
    return {
      ...pick(table, inForce, ({ resume, setBy }) => setBy !== 'leader' && (resume ?? (setBy && 'fixed')) === 'fixed'),
      data: await (dataDigests[schedule.align] ??= source.digest(schedule.align === 'ordered')),
      secretFile: secret && deriveSeed('fingerprint', secret).toString('hex'),
      initFrom: party.previous?.modelSha256,
      ...trainer.fingerprint,
    };
  }
  return { ...party, context, table, trainer, fingerprint };
}

export function leaderSchedule({ options, source, table, trainer }: Training, { loss }: Target): Schedule {
  const isJoined = source.layout === 'blocks';
  if (isJoined && options.align === 'psi') {
    throw invalidArgument('A directory of blocks must be joined already, so --align psi needs --data to be one file.');
  }
  if (options.validColumn !== undefined && options.validFraction !== undefined) {
    throw invalidArgument('Give --valid-column or --valid-fraction, not both.');
  }
  const schedule = scheduleFrom(table, { ...options, loss, ...(isJoined && { align: 'ordered' }) });
  if (schedule.validFraction === 0 && epochsOf(table, schedule) === undefined) {
    throw invalidArgument(
      `With --valid-fraction 0 nothing tells training when to stop. Give ${flagOf(lengthOptionOf(table))}.`,
    );
  }
  return trainer.completeSchedule(schedule);
}
