// The options that say how a party's data is read and matched.
import { group, option } from './option.js';
import { list, onOff, oneOf, text, whole } from './values.js';

/** For every command that reads data. */
export const READING_OPTIONS = group('Data', {
  idColumn: option(text('names'), 'one column, or several as A,B; default: id, or as in training'),
  idFormat: option(text('kind'), 'exact, caseless, number, email or phone:COUNTRY; default: exact, or as in training', {
    resume: 'fixed',
  }),
  labelColumn: option(text('name'), 'the column to predict; default: label, or as in training', { role: 'leader' }),
  dateFormat: option(text('form'), 'such as DD/MM/YYYY', { isRare: true }),
  decimalMark: option(
    oneOf('mark', ['.', ',']),
    'settles 1,250 and 1.250; default: as the file shows, or as in training',
    { isRare: true },
  ),
  missing: option(list('texts'), 'more spellings of a missing value, such as inf or -9999', { isRare: true }),
  encoding: option(text('name'), 'of a text file, such as gbk or shift_jis', { isRare: true }),
  sheet: option(text('name'), 'the sheet of a workbook', { isRare: true }),
  oneTable: option(onOff, 'a directory is one table in parts, as Spark writes it', { isRare: true }),
  duplicates: option(oneOf('rule', ['refuse', 'first']), 'for repeated ids; default: refuse', { isRare: true }),
});

/** For the commands that choose their feature columns. The others take them from a finished run. */
export const COLUMN_OPTIONS = group('Data', {
  exclude: option(list('names'), 'columns to leave out'),
  columns: option(list('names'), 'the feature columns; default: all others', { isRare: true }),
  categorical: option(list('names'), 'columns of numbers that are categories', { isRare: true }),
  lists: option(list('patterns'), 'columns of lists that vary in length; default: those that do', { isRare: true }),
});

export const MATCHING_OPTIONS = group('Privacy', {
  minOverlap: option(whole('rows'), 'refuse a smaller intersection'),
});

/** For the commands that run no model, and so can use every core. */
export const CORE_OPTIONS = group('Speed', {
  threads: option(whole('n', 1, 1024), 'default: one for each core', { isRare: true }),
});
