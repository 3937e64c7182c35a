import { execFile } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { analyzeGraph } from '../../src/onnx/analysis/analyzed-graph.js';
import { contextOf, headerOf } from '../../src/onnx/execution/compiled-step.js';
import { makeProgram } from '../../src/onnx/execution/programs.js';
import { loadRuntime } from '../../src/onnx/runtime/load-runtime.js';
import { ProgramRunner } from '../../src/onnx/runtime/program-runner.js';
import { range } from '../../src/onnx/format/shapes.js';
import { fixture, scratch } from '../support/scratch.js';
import { largestGap, load, longs, modelFile, modelPath, noise, readJson, trainStep } from './support.js';

/** A small file with much work for each row. */
const heavy = (layers) => ({
  inputs: { x: ['n', 256] },
  outputs: { y: ['n', 1, 1] },
  weights: { w: noise([256, 256], 0, 0.1), middle: longs([1]), size: longs([1, 64, 1]), axes: longs([1, 2]) },
  nodes: [
    ['Unsqueeze', ['x', 'middle'], 'row'],
    ['Expand', ['row', 'size'], 'h0'],
    ...range(layers).map((layer) => ['MatMul', [`h${layer}`, 'w'], `h${layer + 1}`]),
    ['ReduceMean', [`h${layers}`, 'axes'], 'y'],
  ],
});

test('the first slow run already leaves the main thread, and small batches stay on it', async () => {
  const model = await load(modelFile(heavy(8)));
  await trainStep(model, { x: noise([1, 256]) });
  expect(model.hasThread).toBe(false);
  await model.forward({ x: noise([80, 256]) });
  expect(model.hasThread).toBe(true);
});

test('a run gives the same bits and the same failures on either thread', async () => {
  const analyzed = analyzeGraph(modelFile(heavy(2)), { gradientInputs: [] });
  const program = makeProgram(analyzed.nodes, ['h2', 'y'], headerOf(analyzed), contextOf(analyzed));
  const feeds = [noise([3, 256]), noise([256, 256])];
  const runner = new ProgramRunner(2);
  onTestFinished(() => runner.close());
  const bits = (values) => [...values].map(([name, { data }]) => [name, Buffer.from(data.buffer).toString('hex')]);
  const inline = await runner.run(program, feeds, 0);
  expect(runner.hasThread).toBe(false);
  await expect(runner.run(program, feeds.with(0, noise([3, 5])), Infinity)).rejects.toThrow('MatMul');
  const running = runner.run(program, feeds, Infinity);
  await runner.close();
  expect(bits(await running)).toEqual(bits(inline));
});

test('only a known version of the runtime is called directly, and it gives the same bits as its public interface', async () => {
  const analyzed = analyzeGraph(modelFile(heavy(2)), { gradientInputs: [] });
  const program = makeProgram(analyzed.nodes, ['y'], headerOf(analyzed), contextOf(analyzed));
  const feeds = [noise([3, 256]), noise([256, 256])];
  const [direct, indirect] = [new ProgramRunner(1), new ProgramRunner(1)];
  const { env } = loadRuntime().ort;
  const installed = env.versions;
  onTestFinished(() => {
    env.versions = installed;
    return Promise.all([direct.close(), indirect.close()]);
  });
  await direct.run(program, feeds, 0);
  env.versions = { ...installed, node: '1.99.0' };
  const expected = await indirect.run(program, feeds, 0);
  expect(indirect.runNow(program, feeds, 0)).toBeUndefined();
  expect(direct.runNow(program, feeds, 0)).toEqual(expected);
  expect(direct.runNow(program, feeds, Infinity)).toBeUndefined();
  expect(() => direct.runNow(program, feeds.with(0, noise([3, 5])), 0)).toThrow('MatMul');
});

/** Runs a script on the built package at `root`, and returns what it printed. It must exit by itself. */
async function runScript(root, body, nodeFlags = []) {
  const imports = Object.entries({ TrainableModel: 'trainable-model', computeGradients: 'compute-gradients' }).map(
    ([name, file]) => `import { ${name} } from '${pathToFileURL(path.join(root, 'dist', 'onnx', `${file}.js`))}';`,
  );
  const env = { ...process.env, ORT_DISABLE_TELEMETRY: '1' };
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    [...nodeFlags, '--input-type=module', '-e', imports.join('') + body],
    { env, timeout: 60_000 },
  );
  expect(stderr).toBe('');
  return JSON.parse(stdout);
}

const slowInference = (file) => `
  const warnings = [];
  const model = await TrainableModel.load(${JSON.stringify(file)}, { logger: { warn: (text) => warnings.push(text) } });
  await model.infer({ x: { dtype: 'float32', shape: [80, 256], data: new Float32Array(80 * 256) } });
  const facts = { runtime: model.runtime, hasThread: model.hasThread, warnings };`;

test.each(['await model.close();', ''])('no handle keeps the process alive after: %j', async (ending) => {
  const facts = await runScript(
    packagePath('.'),
    `${slowInference(modelPath(heavy(8)))} ${ending} console.log(JSON.stringify(facts));`,
  );
  expect(facts).toEqual({ runtime: 'native', hasThread: true, warnings: [] });
});

test('without onnxruntime-node, the WebAssembly runtime trains, and a warning gives the command', async () => {
  const root = scratch();
  for (const part of ['package.json', 'dist/core', 'dist/onnx'])
    fs.cpSync(packagePath(part), path.join(root, part), { recursive: true });
  fs.mkdirSync(path.join(root, 'node_modules'));
  for (const name of ['@bufbuild', 'onnxruntime-web', 'piscina']) {
    fs.symlinkSync(packagePath(`node_modules/${name}`), path.join(root, 'node_modules', name), 'junction');
  }
  const expected = readJson(fixture('gradients', 'cnn-ts', 'expected.json'));
  const facts = await runScript(
    root,
    `${slowInference(modelPath(heavy(8)))}
    const pass = await model.forward({ x: { dtype: 'float32', shape: [1, 256], data: new Float32Array(256) } });
    await model.backward(pass, pass.outputs);
    await model.step(pass);
    await model.close();
    const [x, y] = ${JSON.stringify([expected.inputs.x, expected.outputGrads.y])}.map((t) => ({ ...t, data: Float32Array.from(t.data) }));
    const { inputGrads } = await computeGradients(${JSON.stringify(fixture('gradients', 'cnn-ts', 'model.onnx'))}, { x }, { y });
    console.log(JSON.stringify({ ...facts, gradient: [...inputGrads.x.data] }));`,
    // V8 would otherwise spend seconds on optimizing the runtime's code.
    ['--liftoff-only'],
  );
  expect(facts).toMatchObject({
    runtime: 'web',
    hasThread: true,
    warnings: [expect.stringContaining('npm install onnxruntime-node')],
  });
  expect(largestGap(facts.gradient, expected.inputGrads.x.data)).toBeLessThan(1e-6);
});

test('process.exit during a slow run keeps its exit code', async () => {
  const body = `${slowInference(modelPath(heavy(8)))}
    setTimeout(() => process.exit(7), 60);
    for (;;) await model.infer({ x: { dtype: 'float32', shape: [400, 256], data: new Float32Array(400 * 256) } });`;
  await expect(runScript(packagePath('.'), body)).rejects.toMatchObject({ code: 7, stderr: '' });
});
