// The part of `npm run lint` that holds the design of src/: imports point one way, and no files or folders form a
// cycle. Type imports and import() count too. The ready-made linters miss a cycle between a folder and its subfolder.
import { readFileSync, readdirSync } from 'node:fs';
import { join, posix } from 'node:path';
import ts from 'typescript';

/** Each may import those before it. */
const LAYERS = [
  ...['core', 'options', 'link', 'protocol', 'crypto', 'data', 'metrics', 'onnx', 'matching', 'cluster', 'run'],
  ...['methods', 'fedlearner', 'observe', 'jobs', 'supervision', 'server', 'index.ts', 'cli'],
];

/** The layers that may import less than that. */
const LIMITED_TO = {
  data: /^core\//,
  onnx: /^core\//,
  observe: /^(core\/|options\/|metrics\/|run\/(.*\/)?(events|summary|files)\.ts$)/,
};

const layerOf = (file) => file.split('/')[0];
const methodOf = (file) => /^methods\/([^/]+)\//.exec(file)?.[1];

function isAllowed({ from, to }) {
  if (methodOf(from) && methodOf(to)) return methodOf(from) === methodOf(to);
  const [own, other] = [from, to].map((file) => LAYERS.indexOf(layerOf(file)));
  return own === other || (own > other && (LIMITED_TO[layerOf(from)]?.test(to) ?? true));
}

function importsOf(root, from) {
  const { importedFiles } = ts.preProcessFile(readFileSync(join(root, from), 'utf8'));
  return importedFiles
    .filter(({ fileName }) => fileName.startsWith('.'))
    .map(({ fileName }) => ({ from, to: posix.join(posix.dirname(from), fileName).replace(/\.js$/, '.ts') }));
}

/** The two subfolders, side by side, that an import leads between. A folder's loose files count as one more. */
function foldersOf({ from, to }) {
  const paths = [from, to].map((file) => [...file.split('/').slice(0, -1), '*.ts']);
  const fork = paths[0].findIndex((name, depth) => name !== paths[1][depth]);
  return fork === -1 ? [] : paths.map((path) => path.slice(0, fork + 1).join('/'));
}

/** Each cycle that a depth-first search meets, as its imports. `nodesOf` gives the two nodes that an import joins. */
function cyclesIn(imports, nodesOf) {
  const edges = new Map();
  for (const one of imports) {
    const [from, to] = nodesOf(one);
    if (to) edges.set(from, (edges.get(from) ?? new Map()).set(to, one));
  }
  const cycles = [];
  const visited = new Set();
  const visit = (node, trail) => {
    const start = trail.findIndex((step) => step.node === node);
    if (start >= 0) cycles.push(trail.slice(start).map((step) => step.via));
    if (visited.has(node)) return;
    visited.add(node);
    for (const [next, via] of edges.get(node) ?? []) visit(next, [...trail, { node, via }]);
  };
  for (const node of edges.keys()) visit(node, []);
  return cycles;
}

const root = process.argv[2] ?? join(import.meta.dirname, '..', 'src');
const files = readdirSync(root, { recursive: true })
  .filter((file) => file.endsWith('.ts'))
  .map((file) => file.replaceAll('\\', '/'));
const imports = files.flatMap((file) => importsOf(root, file));
const allowed = imports.filter(isAllowed);
const listed = (cycle) => cycle.map(({ from, to }) => `\n  ${from} imports ${to}`).join('');

const faults = [
  ...files.filter((file) => !LAYERS.includes(layerOf(file))).map((file) => `${file} is in none of the LAYERS.`),
  ...imports.filter((one) => !isAllowed(one)).map(({ from, to }) => `${from} may not import ${to}.`),
  ...cyclesIn(allowed, ({ from, to }) => [from, to]).map((cycle) => `These files form a cycle:${listed(cycle)}`),
  ...cyclesIn(allowed, foldersOf).map((cycle) => `These folders form a cycle:${listed(cycle)}`),
];
for (const fault of faults) console.error(fault);
process.exitCode = faults.length > 0 ? 1 : 0;
