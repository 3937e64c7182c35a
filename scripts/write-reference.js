// Writes the tables of docs/reference.md from the built program's schemas. `npm run docs` builds it and runs this.
import { readFileSync, writeFileSync } from 'node:fs';
import { buildProgram } from '../dist/cli/flags/program.js';
import { flagsFor } from '../dist/cli/flags/flag.js';
import { packagePath } from '../dist/core/package-path.js';
import { METRICS } from '../dist/core/stats.js';
import { READING_OPTIONS } from '../dist/options/data.js';

const PAGE = packagePath('docs/reference.md');
/** The page is written by hand down to this line. */
const MARKER = '<!-- `npm run docs` writes the rest of this page. -->';
const SET_BY = { leader: 'leader, for both', 'leader by default': 'leader, or each', both: 'both alike' };

const code = (text) => `\`${text}\``;
const sentence = (text) => text.replace(/^[a-z]/, (letter) => letter.toUpperCase());

function table(header, rows) {
  const line = (cells) => `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [header, header.map(() => '---'), ...rows].map(line).join('\n');
}

/** A flag as the page shows it. Two commands share a flag if all of this is the same. */
function describe({ long, description, aliasOf, declared: { type, role, setBy, env } }) {
  const value = type.choices?.join('|') ?? type.placeholder?.toUpperCase();
  const meaning = [aliasOf ? `the same as ${description}` : description, env && `env: ${env}`].filter(Boolean);
  return {
    long,
    usage: code([long, value].filter(Boolean).join(' ')),
    meaning: meaning.join('; ').replace(/--[a-z-]+|\b[A-Z]*_\w+/g, code),
    party: role ?? SET_BY[setBy] ?? '',
  };
}

const keyOf = ({ usage, meaning, party }) => `${usage} ${meaning} ${party}`;

/** Flags that mean the same, such as those of Fedlearner that are refused, share a row. */
function flagTable(flags) {
  const hasParty = flags.some(({ party }) => party);
  const rows = [...new Set(flags.map(({ meaning }) => meaning))].map((meaning) => {
    const alike = flags.filter((flag) => flag.meaning === meaning);
    const names = alike.length > 1 ? alike.map(({ long }) => code(long)).join(', ') : alike[0].usage;
    return [names, meaning, ...(hasParty ? [alike[0].party] : [])];
  });
  return table(['Flag', 'Meaning', ...(hasParty ? ['Set by'] : [])], rows);
}

const flagsOf = (command) => command.options.filter(({ declared }) => declared);

function commandSections(program) {
  const common = [
    // `ping` has no flags but those of every command with a peer.
    ['Every command with a peer', flagsOf(program.commands.find((command) => command.name() === 'ping'))],
    ['Every command that reads data', flagsFor(READING_OPTIONS)],
  ];
  const commonKeys = new Set(common.flatMap(([, flags]) => flags.map((flag) => keyOf(describe(flag)))));
  const shownKeys = new Set();

  function* sectionOf(command, name = command.name()) {
    const own = flagsOf(command).filter((flag) => !commonKeys.has(keyOf(describe(flag))));
    const repeated = own.filter((flag) => shownKeys.has(keyOf(describe(flag))));
    const fresh = own.filter((flag) => !repeated.includes(flag));
    for (const flag of fresh) shownKeys.add(keyOf(describe(flag)));
    const values = command.registeredArguments.map((one) => one.name().toUpperCase() + (one.variadic ? '...' : ''));
    yield `## ${code([name, ...values].join(' '))}`;
    const also = repeated.length > 0 ? ` It also takes ${repeated.map(({ long }) => code(long)).join(', ')}.` : '';
    yield `${sentence(command.description())}.${also}`;
    const groups = name === 'train' ? new Set(fresh.map(({ declared }) => declared.group)) : [];
    for (const group of groups) {
      yield `### ${group}`;
      yield flagTable(fresh.filter(({ declared }) => declared.group === group).map(describe));
    }
    if (name !== 'train' && fresh.length > 0) yield flagTable(fresh.map(describe));
    for (const verb of command.commands) yield* sectionOf(verb, `${name} ${verb.name()}`);
  }

  return [
    ...common.flatMap(([title, flags]) => [`## ${title}`, flagTable(flags.map(describe))]),
    ...program.commands.flatMap((command) => [...sectionOf(command)]),
  ];
}

function metricSection() {
  const rows = Object.entries(METRICS).map(([name, { kind, tag, help }]) => [
    code(name),
    tag ? `${kind}, by ${code(tag)}` : kind,
    help,
  ]);
  return ['## StatsD metrics', table(['Name', 'Kind', 'Meaning'], rows)];
}

/** The page as it should be, before Prettier pads its tables. */
export function referencePage() {
  const [introduction] = readFileSync(PAGE, 'utf8').split(MARKER);
  return `${introduction}${[MARKER, ...commandSections(buildProgram()), ...metricSection()].join('\n\n')}\n`;
}

if (process.argv[1] === import.meta.filename) {
  const { format } = await import('prettier');
  writeFileSync(PAGE, await format(referencePage(), { parser: 'markdown' }));
}
