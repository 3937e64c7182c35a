// Assembles the optimizer's WebAssembly from its source.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import loadWabt from 'wabt';

const source = new URL('../src/onnx/training/optimizer.wat', import.meta.url);
const target = new URL('../dist/onnx/training/optimizer.wasm', import.meta.url);

const wabt = await loadWabt();
const module = wabt.parseWat('optimizer.wat', readFileSync(source, 'utf8'));
module.validate();
mkdirSync(new URL('.', target), { recursive: true });
writeFileSync(target, module.toBinary({}).buffer);
