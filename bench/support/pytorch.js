// Runs the PyTorch baselines.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROLES } from './commands.js';
import { scratchDirectory, startProcess } from './processes.js';

const PYTHON = process.env.FEDBRIDGE_BENCH_PYTHON || 'python3';
const SCRIPT = join(import.meta.dirname, 'split_gloo.py');
const ENVIRONMENT = {
  GLOO_SOCKET_IFNAME: process.platform === 'darwin' ? 'lo0' : 'lo',
  OMP_NUM_THREADS: '1',
  MKL_NUM_THREADS: '1',
  OPENBLAS_NUM_THREADS: '1',
};

/** PyTorch's version, or undefined after saying that it is absent. */
export async function findPyTorch() {
  try {
    const { stdout } = await startProcess(PYTHON, ['-c', 'import torch; print(torch.__version__)']).ended;
    return stdout.trim();
  } catch {
    console.log(
      `${PYTHON} cannot import torch, so the PyTorch baseline is left out and its targets are not judged.\n` +
        "Set FEDBRIDGE_BENCH_PYTHON to an interpreter that has it, such as one with conda-forge's pytorch-cpu.",
    );
    return undefined;
  }
}

/** Resolves to the JSON that a script of this folder prints. */
export async function runPython(script, settings) {
  const { stdout } = await startProcess(PYTHON, [join(import.meta.dirname, script), JSON.stringify(settings)]).ended;
  return JSON.parse(stdout);
}

/** Writes the rows as raw float32, and returns their directory. */
export function writeArrays(rows) {
  const dir = scratchDirectory();
  for (const [name, values] of Object.entries(rows)) writeFileSync(join(dir, name), Float32Array.from(values.flat()));
  return dir;
}

/** Trains in two processes until they are killed. */
export function startPyTorch(settings) {
  // They meet through a file, because a TCP store would listen on every interface.
  const [storePath, countPath] = ['store', 'steps'].map((name) => join(scratchDirectory(), name));
  writeFileSync(countPath, new Float64Array(1));
  const argumentOf = (role) => JSON.stringify({ ...settings, role, storePath, countPath });
  return {
    processes: ROLES.map((role) => startProcess(PYTHON, [SCRIPT, argumentOf(role)], { env: ENVIRONMENT })),
    steps: async () => readFileSync(countPath).readDoubleLE(),
  };
}
