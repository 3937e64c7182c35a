import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { Alarm, pause, systemClock } from '../../src/core/clock.js';
import { VirtualClock } from '../link/channel/simulation/virtual-clock.js';

test('an alarm rings once, at the earliest time asked for', async () => {
  const clock = new VirtualClock();
  const rings = [];
  const alarm = new Alarm(clock, () => rings.push(clock.nowMs()));
  for (const dueMs of [50, 20, 90, Infinity]) alarm.ringBy(dueMs);
  await clock.runUntil(100);
  alarm.ringBy(150);
  alarm.cancel();
  await clock.runUntil(200);
  expect(rings).toEqual([20]);
});

test("a delay beyond Node's longest timer does not run at once", async () => {
  const action = vi.fn();
  const cancel = systemClock.after(2 ** 40, action);
  await sleep(20);
  cancel();
  expect(action).not.toHaveBeenCalled();
});

test('a pause ends when its signal aborts', async () => {
  await expect(pause(1e9, AbortSignal.timeout(1))).resolves.toBeUndefined();
  await expect(pause(1e9, AbortSignal.abort())).resolves.toBeUndefined();
});
