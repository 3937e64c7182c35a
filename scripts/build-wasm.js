// Compiles each AssemblyScript kernel, src/**/NAME.as.ts, to NAME.wasm at the same place under dist/. One that is newer
// than its source is left alone.
import { mkdirSync, readdirSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';

const ROOT = join(import.meta.dirname, '..');
const KERNEL = /\.as\.ts$/;
const FLAGS = ['-O3', '--enable', 'simd', '--runtime', 'stub', '--noAssert', '--use', 'abort='];

for (const name of readdirSync(join(ROOT, 'src'), { recursive: true }).filter((name) => KERNEL.test(name))) {
  const [source, target] = [join(ROOT, 'src', name), join(ROOT, 'dist', name.replace(KERNEL, '.wasm'))];
  if (statSync(target, { throwIfNoEntry: false })?.mtimeMs > statSync(source).mtimeMs) continue;
  mkdirSync(dirname(target), { recursive: true });
  // The compiler takes a second to load, so a build with nothing to do leaves it alone.
  const { main } = await import('assemblyscript/asc');
  const { error, stderr } = await main([source, '--outFile', target, ...FLAGS]);
  if (error) throw new Error(`${source} does not compile:\n${stderr}`);
}
