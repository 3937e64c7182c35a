import { flagOf, formatCount, quoted, wildcardPattern } from '../../core/text.js';
import { fold } from '../read/cells.js';
import { dataError, listNames, locate } from '../read/faults.js';
import { MAX_COLUMNS } from '../read/limits.js';
import type { RowSource } from '../read/row-source.js';
import { type SelectedColumn, VARYING } from './inference/schema.js';
import type { ReadOptions } from './table.js';

export interface Selection {
  ids?: SelectedColumn[];
  label?: SelectedColumn;
  valid?: SelectedColumn;
  test?: SelectedColumn;
  /** It is read as a feature, and so is also the last of those. */
  weight?: SelectedColumn;
  features: SelectedColumn[];
  kept: SelectedColumn[];
}

/** Gives each of the file's columns its use. */
export function selectColumns(source: RowSource, options: ReadOptions): Selection {
  const header = new Header(source);
  const { idColumn, labelColumn, weightColumn, schema } = options;
  const isRecords = source.format === 'tfrecord';
  const idName = idColumn ?? (isRecords ? 'example_id' : 'id');
  const isIdOptional = options.idOptional ?? (isRecords && idColumn === undefined);
  // A column whose own name has a comma comes before a list of names.
  const idNames = header.find(idName) ? [idName] : idName.split(',').map((name) => name.trim());
  const ids =
    isIdOptional && !idNames.every((name) => header.find(name))
      ? undefined
      : idNames.map((name) => header.need(name, `Name the column of ids with ${flagOf('idColumn')}.`));
  let label: SelectedColumn | undefined;
  if (labelColumn !== undefined) {
    const advice = `Name the column of labels with ${flagOf('labelColumn')}.`;
    label = options.labelOptional ? header.find(labelColumn) : header.need(labelColumn, advice);
  }
  const named = (option: 'validColumn' | 'testColumn' | 'weightColumn'): SelectedColumn | undefined =>
    options[option] === undefined ? undefined : header.need(options[option], `Check ${flagOf(option)}.`);
  const [valid, test] = [named('validColumn'), named('testColumn')];
  const weight =
    options.weightOptional && weightColumn !== undefined ? header.find(weightColumn) : named('weightColumn');

  const reserved = [...(ids ?? []), label, weight, test, valid].filter((column) => column !== undefined);
  const twice = reserved.find(({ index }, i) => reserved.findIndex((other) => other.index === index) < i);
  if (twice) {
    throw dataError(
      `${source.path}: the column ${quoted(twice.name)} is given two uses. ` +
        `Name different columns in ${flagOf('idColumn')}, ${flagOf('labelColumn')}${weight ? `, ${flagOf('weightColumn')}` : ''}${test ? `, ${flagOf('testColumn')}` : ''} and ${flagOf('validColumn')}.`,
    );
  }
  const features = schema
    ? schema.columns.map((given) => {
        const { name, index } = header.need(given.name, 'The model is trained on it, so add it.');
        return { name, index, given };
      })
    : chosenFeatures(header, options, reserved);
  const decimalMark = schema?.columns.find((column) => column.decimalMark)?.decimalMark;
  if (weight) features.push({ ...weight, given: { kind: 'number', decimalMark } });
  const kept = (options.keep ?? []).map((name) => header.need(name, `Check ${flagOf('keep')}.`));
  return { ids, label, weight, valid, test, features, kept };
}

function chosenFeatures(header: Header, options: ReadOptions, reserved: SelectedColumn[]): SelectedColumn[] {
  const indicesOf = (names: readonly string[] | undefined, flag: string): Set<number> =>
    new Set(names?.map((name) => header.need(name, `Check ${flag}.`).index));
  const chosen = indicesOf(options.columns, flagOf('columns'));
  const excluded = indicesOf(options.exclude, flagOf('exclude'));
  const categorical = indicesOf(options.categorical, flagOf('categorical'));
  const lists = new Set(
    options.lists?.flatMap((wildcard) => {
      const pattern = wildcardPattern(fold(wildcard));
      const found = header.columns.filter(({ name }) => pattern.test(fold(name)));
      return (found.length > 0 ? found : [header.need(wildcard, `Check ${flagOf('lists')}.`)]).map(
        ({ index }) => index,
      );
    }),
  );
  for (const { index } of reserved) excluded.add(index);
  return header.columns
    .filter(({ index }) => !excluded.has(index) && (!options.columns || chosen.has(index)))
    .map((column): SelectedColumn =>
      categorical.has(column.index) ? { ...column, given: { kind: 'category' } } : column,
    )
    .map((column) => (lists.has(column.index) ? { ...column, given: { ...column.given, width: VARYING } } : column));
}

class Header {
  /** Those that have a name. */
  readonly columns: SelectedColumn[];
  private readonly byName = new Map<string, SelectedColumn>();

  constructor(private readonly source: RowSource) {
    const { path, names } = source;
    if (names.length > MAX_COLUMNS) {
      throw dataError(
        `${path} has ${formatCount(names.length)} columns, and the limit is ${formatCount(MAX_COLUMNS)}. ` +
          'Check that its rows end in line breaks, or export fewer columns.',
      );
    }
    this.columns = names.map((name, index) => ({ name, index })).filter(({ name }) => name !== '');
    for (const column of this.columns) {
      const earlier = this.find(column.name);
      if (earlier) {
        const where = source.headerLine === undefined ? path : locate(source, source.headerLine);
        const both = `columns ${earlier.index + 1} and ${column.index + 1}`;
        throw dataError(
          `${where}: ${both} are both named ${quoted(column.name)}. Give each column a name of its own in the header.`,
        );
      }
      this.byName.set(fold(column.name), column);
    }
  }

  find(name: string): SelectedColumn | undefined {
    return this.byName.get(fold(name));
  }

  need(name: string, advice: string): SelectedColumn {
    const column = this.find(name);
    if (column) return column;
    const names = listNames(this.columns.map((other) => other.name));
    throw dataError(`${this.source.path} has no column ${quoted(name)}. Its columns are ${names}. ${advice}`);
  }
}
