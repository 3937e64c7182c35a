// Replaces tsc's dist/cli/main.js and dist/cli/commands/ with a bundle, whose shared parts go in dist/bundle/. Without
// it, Node spends most of a command's start-up on finding and reading hundreds of small modules. The library and the
// worker threads use tsc's files.
import { readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'rolldown';

const ROOT = join(import.meta.dirname, '..');
const SHARED_PARTS = join(ROOT, 'dist', 'bundle');
/** The packages that most commands load. All others stay outside, since some look for files beside their own code. */
const BUNDLED_PACKAGES = /^(@grpc\/(grpc-js|proto-loader)|commander|papaparse|pino|zod)(\/|$)/;

const entries = Object.fromEntries(
  readdirSync(join(ROOT, 'src', 'cli'), { recursive: true })
    .map((file) => `cli/${file.replaceAll('\\', '/')}`)
    .filter((file) => /^cli\/(main|commands\/.*)\.ts$/.test(file))
    .map((file) => [file.slice(0, -'.ts'.length), `src/${file}`]),
);
// The crash tests hook into the command line's own copy of the Bridge class.
entries['bundle/bridge'] = 'src/link/connect.ts';

const packageFolderOf = (path) => /^.*node_modules[\\/](@[^\\/]+[\\/])?[^\\/]+/.exec(path)?.[0];

const { dependencies, optionalDependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
const INSTALLED = Object.keys({ ...dependencies, ...optionalDependencies });

/** Only what is installed with the package may stay outside. The bundler's own helpers, for one, are not. */
function staysOutside(specifier, importer, isResolved) {
  if (isResolved || !importer || packageFolderOf(importer)) return false;
  return INSTALLED.some((name) => `${specifier}/`.startsWith(`${name}/`)) && !BUNDLED_PACKAGES.test(specifier);
}

function licenceOf(folder) {
  const read = (file) => readFileSync(join(folder, file), 'utf8');
  const { name, version, license } = JSON.parse(read('package.json'));
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  if (files.length === 0) throw new Error(`${name} has no licence file, so it cannot be bundled.`);
  return [`${name} ${version} (${license})`, ...files.map(read)].join('\n\n');
}

rmSync(SHARED_PARTS, { recursive: true, force: true });
const { output } = await build({
  cwd: ROOT,
  platform: 'node',
  input: entries,
  external: staysOutside,
  // packagePath() needs its part to lie two folders below the package's root.
  output: { dir: 'dist', chunkFileNames: 'bundle/[name].js', comments: false },
});
const folders = new Set(output.flatMap((part) => part.moduleIds ?? []).map(packageFolderOf));
const licences = [...folders].filter(Boolean).sort().map(licenceOf);
writeFileSync(join(SHARED_PARTS, 'LICENSES.txt'), licences.join(`\n${'-'.repeat(80)}\n\n`));
