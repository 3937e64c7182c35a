// What two jobs say to each other. A later release must still pair with one that says exactly this.
import fs from 'node:fs';
import path from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Iterations } from '../../src/link/bridge/iterations.js';
import { predict, train } from '../../src/index.js';
import { pairOptions } from '../support/pair.js';
import { scratch, scratchFile } from '../support/scratch.js';

const JSON_NAMES = ['handshake', 'block', 'verdict', 'finished'];

/** The order of a JSON object's keys means nothing, so lines are compared with theirs parsed. */
const parsed = (text) =>
  text.split('\n').map((line) => line.split(/ (?=\{)/).map((part, at) => (at ? JSON.parse(part) : part)));
/** The first release passes over the features that a handshake offers, so they may grow. */
const withoutFeatures = (text) => text.replace(/"features":\[[^\]]*\],/g, '');
const recorded = (name) => parsed(fs.readFileSync(path.join(import.meta.dirname, '__snapshots__', name), 'utf8'));

function record() {
  const said = { leader: [], follower: [] };
  const { send } = Iterations.prototype;
  const spy = vi.spyOn(Iterations.prototype, 'send').mockImplementation(function (name, tensor) {
    const isShown = JSON_NAMES.includes(name) || name === 'uses';
    const content = name === 'uses' ? tensor.data.join('') : Buffer.from(tensor.data).toString();
    const told = isShown ? content.replace(/\b[0-9a-f]{16}\b/g, 'RUN') : `${tensor.dtype} [${tensor.shape}]`;
    said[this.settings.role].push(`${this.settings.role} ${this.open.number} ${name} ${told}`);
    if (name !== 'handshake') return send.call(this, name, tensor);
    // The first release does not offer the assessment, which would add to the conversation.
    const data = Buffer.from(content.replace(',"assessment"', ''));
    return send.call(this, name, { ...tensor, shape: [data.length], data });
  });
  onTestFinished(() => spy.mockRestore());
  return () => `${[...said.leader.splice(0), ...said.follower.splice(0)].join('\n')}\n`;
}

test('training and then predicting', async () => {
  const rows = (header, line, from) => [header, ...Array.from({ length: 11 }, (_, at) => line(from + at))].join('\n');
  const data = {
    leader: scratchFile(rows('id,label,age', (row) => `r${row},${row % 2},${row * 3}`, 0)),
    follower: scratchFile(rows('id,spend', (row) => `r${row},${row % 5}`, 1)),
  };
  const out = { leader: scratch(), follower: scratch() };
  const both = async (job, own) => {
    const links = await pairOptions();
    await Promise.all(['leader', 'follower'].map((role) => job({ ...links[role], data: data[role], ...own(role) })));
  };
  const take = record();

  await both(train, (role) => ({
    out: out[role],
    ...(role === 'leader' && { epochs: 1, batchSize: 5, codec: 'int8' }),
  }));
  expect(parsed(withoutFeatures(take()))).toEqual(recorded('train.txt'));
  await both(predict, (role) => ({ from: out[role], out: path.join(scratch(), 'scores.csv') }));
  expect(parsed(withoutFeatures(take()))).toEqual(recorded('predict.txt'));
});
