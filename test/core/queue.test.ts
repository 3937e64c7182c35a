import { expect, test } from 'vitest';
import { Queue } from '../../src/core/queue.js';
import { Random } from '../../src/core/random.js';

test('a queue agrees with an array, through its compactions', () => {
  const [queue, array, random] = [new Queue(), [], new Random('queue')];
  const [got, wanted] = [[], []];
  for (let i = 0; i < 20_000; i++) {
    const isPush = random.next() < (i % 5000 < 2500 ? 0.7 : 0.25);
    for (const [list, seen] of [
      [queue, got],
      [array, wanted],
    ]) {
      if (isPush) list.push(i);
      else seen.push(list.shift());
      seen.push(list.length, list.at(3));
    }
  }
  expect(got).toEqual(wanted);
});
