import fs from 'node:fs';
import { expect, test } from 'vitest';
import { EVENTS, STATES, transitionOf } from '../../../src/link/channel/states.js';
import { packagePath } from '../../../src/core/package-path.js';

const edges = STATES.flatMap((from) => EVENTS.map((event) => ({ from, event, to: transitionOf(from, event) }))).filter(
  ({ to }) => STATES.includes(to),
);

test('the diagram in docs/protocol.md is drawn from the table', () => {
  const lines = [
    '[*] --> CONNECTING_UNCONNECTED',
    ...edges.map(({ from, event, to }) => `${from} --> ${to}: ${event}`),
  ];
  const diagram = `stateDiagram-v2\n${[...lines, 'DONE --> [*]'].map((line) => `  ${line}\n`).join('')}`;
  const page = fs.readFileSync(packagePath('docs/protocol.md'), 'utf8');
  expect(/```mermaid\n([^`]*)```/.exec(page)?.[1]).toBe(diagram);
});

test('every path through the table ends in DONE', () => {
  const ends = (state) => {
    const next = edges.filter(({ from }) => from === state);
    return next.length === 0 ? [state] : next.flatMap(({ to }) => ends(to));
  };
  expect(new Set(ends('CONNECTING_UNCONNECTED'))).toEqual(new Set(['DONE']));
});
