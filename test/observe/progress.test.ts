import { Writable } from 'node:stream';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { silentLogger } from '../../src/core/logger.js';
import { createProgress } from '../../src/observe/progress/progress.js';

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const step = (fields) => ({
  kind: 'step',
  step: 1,
  epoch: 1,
  epochFraction: 1,
  rows: 64,
  computeMs: 1,
  waitMs: 1,
  ...fields,
});

async function open({ isTTY = false, interactive = isTTY, columns = 100 } = {}) {
  let output = '';
  const write = (chunk, _encoding, done) => {
    output += chunk;
    done();
  };
  const stream = Object.assign(new Writable({ write }), { isTTY, columns });
  const logger = { ...silentLogger, info: (message) => stream.write(`${message}\n`) };
  const progress = await createProgress({ logger, stream, interactive });
  // Going to the first column is followed by an erasure, so what a row shows is what came after the last such move.
  const shown = (row) =>
    row
      .split('\x1b[1G')
      .at(-1)
      .replaceAll('\x1b', '^')
      .replace(/\^([78]|\[\dK)/g, '');
  return { ...progress, output: () => output, screen: () => output.split('\n').map(shown) };
}

function train({ observe }, epochs) {
  observe({ kind: 'phase', phase: 'training' });
  for (let epoch = 1; epoch <= epochs; epoch++) {
    observe(step({ step: epoch * 7, epoch, epochs, loss: 0.4 }));
    observe({ kind: 'epoch', epoch, step: epoch * 7, loss: 0.5, valid: { loss: 0.6, auc: 0.9 } });
  }
}

test('thirty epochs print a handful of plain lines, the last among them', async () => {
  const progress = await open({ interactive: true });
  train(progress, 30);
  progress.close();
  const line = (epoch) => `Epoch ${epoch}/30: step ${epoch * 7}, loss 0.500, validation AUC 0.900\n`;
  expect(progress.output()).toBe([1, 2, 5, 10, 20, 30].map(line).join(''));
  expect(vi.getTimerCount()).toBe(0);
});

test('a million epochs print nineteen lines', async () => {
  const progress = await open();
  train(progress, 1_000_000);
  progress.close();
  expect(progress.output().match(/\n/g)).toHaveLength(19);
});

test('a long epoch is reported while it moves, and not while it stands', async () => {
  const progress = await open();
  progress.observe(step({ epochs: 2, epochFraction: 0 }));
  progress.observe(step({ epochs: 2, epochFraction: 0.5, rows: 30_000 }));
  vi.advanceTimersByTime(60_000);
  expect(progress.output()).toBe('Epoch 1/2: 25%, 45 s left, 2,000 rows/s\n');
});

test('a terminal gets a bar that stays below the log and is gone at the end', async () => {
  const progress = await open({ isTTY: true });
  progress.observe({ kind: 'phase', phase: 'matching' });
  progress.observe({ kind: 'progress', done: 1, total: 4 });
  progress.observe({ kind: 'progress', done: 2, total: 4 });
  vi.advanceTimersByTime(200);
  progress.logger.info('Hello');
  expect(progress.screen()).toEqual(['Hello', 'Matching ids [========--------] 50%']);
  progress.observe({ kind: 'phase', phase: 'training' });
  progress.observe(step({ epoch: 3, epochFraction: 0.25, loss: 0.7 }));
  expect(progress.screen()).toEqual(['Hello', 'Epoch 3 [====------------] 25%, loss 0.700']);
  progress.close();
  progress.observe(step({}));
  expect(progress.screen()).toEqual(['Hello', '']);
  expect(vi.getTimerCount()).toBe(0);
});

test.each([
  [40, 'Epoch 3/4 [======--] 75%, loss 0.500'],
  [60, 'Epoch 3/4 [============----] 75%, loss 0.500'],
  [80, 'Epoch 3/4 [============----] 75%, loss 0.500, validation AUC 0.900'],
])('in %i columns, the bar leaves out whole figures', async (columns, line) => {
  const progress = await open({ isTTY: true, columns });
  progress.observe({ kind: 'epoch', epoch: 3, step: 7, loss: 0.5, valid: { loss: 0.6, auc: 0.9 } });
  progress.observe(step({ epoch: 3, epochs: 4 }));
  expect(progress.screen()).toEqual([line]);
  progress.close();
});
