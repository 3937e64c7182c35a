import { spawnSync } from 'node:child_process';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { inspectModel } from '../../src/onnx/inspect.js';
import { endlessModel } from '../onnx/support.js';

test('a model whose trial run never ends is refused', async () => {
  await expect(inspectModel(endlessModel())).rejects.toThrow('had not ended after 5 s of processor time');
});

test('a Loop that only real data keeps from ending does not outlast process.exit', () => {
  const script = `
    import { TrainableModel } from '${pathToFileURL(packagePath('dist/index.js'))}';
    const model = await TrainableModel.load(${JSON.stringify(endlessModel({ byData: true }))});
    setTimeout(() => process.exit(1), 1000);
    await model.infer({ x: { dtype: 'float32', shape: [1, 1], data: Float32Array.of(1) } });`;
  const { signal } = spawnSync(process.execPath, ['--input-type=module', '-e', script], { timeout: 60_000 });
  expect(signal).toBe('SIGKILL');
});
