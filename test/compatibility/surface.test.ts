// These snapshots may gain lines. A line that changes or goes is a broken promise.
import path from 'node:path';
import ts from 'typescript';
import { expect, test } from 'vitest';
import { buildProgram } from '../../src/cli/flags/program.js';
import { METRICS } from '../../src/core/stats.js';

const DIST = path.join(import.meta.dirname, '..', '..', 'dist');
const ENTRY = path.join(DIST, 'index.d.ts');

const program = ts.createProgram([ENTRY], {
  strict: true,
  module: ts.ModuleKind.NodeNext,
  lib: ['lib.es2023.d.ts'],
  types: ['node'],
});
const checker = program.getTypeChecker();
const isOurs = (symbol) => symbol?.declarations?.some((node) => node.getSourceFile().fileName.startsWith(DIST));
const isPrivate = (symbol) =>
  symbol.declarations.some((node) => ts.getCombinedModifierFlags(node) & ts.ModifierFlags.Private);
const FLAGS = ts.TypeFormatFlags.NoTruncation | ts.TypeFormatFlags.UseAliasDefinedOutsideCurrentScope;

/** A line for each export and each member, and for every type of ours that they mention. */
function describeTypes() {
  const lines = new Set();
  const seen = new Set();
  const resolved = (symbol) => (symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol);
  const followReferences = (node) => {
    const symbol = ts.isTypeReferenceNode(node) && checker.getSymbolAtLocation(node.typeName);
    if (symbol && !(symbol.flags & ts.SymbolFlags.TypeParameter)) describe(resolved(symbol));
    node.forEachChild(followReferences);
  };
  const addValue = (name, symbol) => {
    const optional = symbol.flags & ts.SymbolFlags.Optional ? '?' : '';
    lines.add(`${name}${optional}: ${checker.typeToString(checker.getTypeOfSymbol(symbol), undefined, FLAGS)}`);
    symbol.declarations.forEach(followReferences);
    describe(checker.getTypeOfSymbol(symbol).origin?.types?.find(({ aliasSymbol }) => aliasSymbol)?.aliasSymbol);
  };
  function describe(symbol) {
    // An option's declaration only carries its value's type, which the member's own line shows.
    if (seen.has(symbol) || !isOurs(symbol) || symbol.name === 'Option') return;
    seen.add(symbol);
    if (symbol.flags & ts.SymbolFlags.Function) return addValue(symbol.name, symbol);
    const type = checker.getDeclaredTypeOfSymbol(symbol);
    if (type.isUnion())
      return type.types.forEach((member) =>
        lines.add(`${symbol.name} | ${checker.typeToString(member, undefined, FLAGS)}`),
      );
    if (symbol.flags & ts.SymbolFlags.TypeAlias) {
      lines.add(`${symbol.name} = ${checker.typeToString(type, undefined, FLAGS | ts.TypeFormatFlags.InTypeAlias)}`);
      return symbol.declarations.forEach(followReferences);
    }
    const statics = symbol.flags & ts.SymbolFlags.Class ? checker.getTypeOfSymbol(symbol).getProperties() : [];
    for (const member of [...type.getProperties(), ...statics]) {
      if (isOurs(member) && !isPrivate(member)) addValue(`${symbol.name}.${member.name}`, member);
    }
  }
  for (const symbol of checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(ENTRY)))) {
    lines.add(`export ${symbol.name}`);
    describe(resolved(symbol));
  }
  return [...lines];
}

/** The order in which the compiler prints a union's members means nothing. */
const withSortedUnions = (line) => line.replace(/"\w+"( \| "\w+")+/g, (union) => union.split(' | ').sort().join(' | '));
/** A metric that is added gets a line of its own under `MetricName`, and leaves the released line of `record` as it is. */
const withoutLaterMetrics = (line) =>
  line.startsWith('Stats.record') ? line.replace(/ \| "(server\.|serve\.(?!latency|requests))\w+"/g, '') : line;
const asFile = (lines) => `${lines.map(withoutLaterMetrics).map(withSortedUnions).toSorted().join('\n')}\n`;

test('the declarations compile in a strict project', () => {
  const ours = program.getSourceFiles().filter(({ fileName }) => fileName.startsWith(DIST));
  const faults = ours.flatMap((file) => program.getSemanticDiagnostics(file));
  expect(
    faults.map(({ file, messageText }) => `${file.fileName}: ${ts.flattenDiagnosticMessageText(messageText, ' ')}`),
  ).toEqual([]);
});

test('the public types', () => expect(asFile(describeTypes())).toMatchFileSnapshot('__snapshots__/types.txt'));

test('the commands and flags', () => {
  const describe = ({ flags, argChoices, envVar }) =>
    [flags.replace(/<.*>/, 'VALUE'), argChoices?.join('|'), envVar].filter(Boolean).join(' ');
  const linesOf = (command) =>
    [...command.options.map(describe), ...command.commands.flatMap(linesOf)].map((line) => `${command.name()} ${line}`);
  const lines = buildProgram().commands.flatMap(linesOf);
  return expect(asFile(lines)).toMatchFileSnapshot('__snapshots__/flags.txt');
});

test('the metrics', () => {
  const lines = Object.entries(METRICS).map(([name, { kind, tag }]) => [name, kind, tag].filter(Boolean).join(' '));
  return expect(asFile(lines)).toMatchFileSnapshot('__snapshots__/metrics.txt');
});
