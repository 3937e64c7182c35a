import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { jobMetrics } from '../../src/observe/statsd/job-metrics.js';

const step = { kind: 'step', step: 3, epoch: 1, epochFraction: 0.5, rows: 64, computeMs: 2, waitMs: 1 };

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

function watch() {
  const latest = {};
  const metrics = jobMetrics({ record: (name, value, tag) => (latest[tag ? `${name}/${tag}` : name] = value) });
  return { latest, ...metrics };
}

test("a leader's events become metrics", () => {
  const { latest, observe } = watch();
  observe({ kind: 'resumed', step: 2 });
  observe({ ...step, loss: 0.6 });
  observe({
    kind: 'epoch',
    epoch: 1,
    step: 3,
    valid: { loss: 0.5, auc: 0.8 },
    leak: { normAuc: 0.9, directionAuc: 1 },
  });
  expect(latest).toEqual({
    'trainer.resumes': 1,
    'trainer.step': 3,
    'trainer.epoch': 1,
    'trainer.compute_ms': 2,
    'trainer.wait_ms': 1,
    'trainer.loss': 0.6,
    'trainer.valid/loss': 0.5,
    'trainer.valid/auc': 0.8,
    'trainer.leak/norm': 0.9,
    'trainer.leak/direction': 1,
  });
});

test('a stuck job shows no rows a second and an ageing checkpoint', () => {
  const { latest, observe } = watch();
  observe(step);
  observe(step);
  vi.advanceTimersByTime(1000);
  expect(latest).toMatchObject({ 'trainer.rows_per_second': 128, 'trainer.checkpoint_age': 1 });
  observe({ kind: 'checkpoint', step: 3 });
  vi.advanceTimersByTime(60_000);
  expect(latest).toMatchObject({ 'trainer.rows_per_second': 0, 'trainer.checkpoint_age': 60 });
});

test('a run shorter than a second still reports its rate', () => {
  const { latest, observe, close } = watch();
  observe({ kind: 'phase', phase: 'training' });
  vi.advanceTimersByTime(250);
  observe(step);
  close();
  expect(latest['trainer.rows_per_second']).toBe(256);
  expect(vi.getTimerCount()).toBe(0);
});

test('a job that does not train has neither rate nor checkpoint age', () => {
  const { latest, observe } = watch();
  observe({ kind: 'phase', phase: 'serving' });
  vi.advanceTimersByTime(5000);
  expect(latest).toEqual({});
});
