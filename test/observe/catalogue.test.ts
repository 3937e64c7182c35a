import fs from 'node:fs';
import { expect, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { METRICS } from '../../src/core/stats.js';

const read = (path) => fs.readFileSync(packagePath(path), 'utf8');

test('the dashboard asks only for metrics of the catalogue, each under its kind', () => {
  const paths = Object.entries(METRICS).flatMap(([name, { kind }]) => {
    if (kind === 'timing') return [`timers.${name}.median`, `timers.${name}.upper_95`];
    return kind === 'count' ? `counters.${name}.rate` : `gauges.${name}`;
  });
  const asked = [...read('deploy/monitoring/dashboard.json').matchAll(/name=stats\.([\w.]+)/g)].map(
    (match) => match[1],
  );
  expect(asked.length).toBeGreaterThan(20);
  expect(asked.filter((path) => !paths.includes(path))).toEqual([]);
});
