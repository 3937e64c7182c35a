// Builds each kernel under src/ into a .wasm file at the same place under dist/. A kernel is AssemblyScript (NAME.as.ts)
// or WebAssembly text (NAME.wat). One that is newer than its source is left alone.
import { mkdirSync, readFileSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const ROOT = join(import.meta.dirname, '..');
const KERNEL = /\.(as\.ts|wat)$/;
const ASSEMBLYSCRIPT_FLAGS = ['-O3', '--enable', 'simd', '--runtime', 'stub', '--noAssert', '--use', 'abort='];

async function compileAssemblyScript(source, target) {
  const { main } = await import('assemblyscript/asc');
  const { error, stderr } = await main([source, '--outFile', target, ...ASSEMBLYSCRIPT_FLAGS]);
  if (error) throw new Error(`${source} does not compile:\n${stderr}`);
}

async function assembleText(source, target) {
  const wabt = await (await import('wabt')).default();
  const module = wabt.parseWat(source, readFileSync(source, 'utf8'));
  module.validate();
  writeFileSync(target, module.toBinary({}).buffer);
}

for (const name of readdirSync(join(ROOT, 'src'), { recursive: true }).filter((name) => KERNEL.test(name))) {
  const [source, target] = [join(ROOT, 'src', name), join(ROOT, 'dist', name.replace(KERNEL, '.wasm'))];
  if (statSync(target, { throwIfNoEntry: false })?.mtimeMs > statSync(source).mtimeMs) continue;
  mkdirSync(dirname(target), { recursive: true });
  await (name.endsWith('.wat') ? assembleText : compileAssemblyScript)(source, target);
}
