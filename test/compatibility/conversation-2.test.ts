// What the jobs of the second release say to each other. A later release must say the same to one that offers only
// these features. The recordings are never regenerated.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test, vi } from 'vitest';
import { match, predict, screen, train } from '../../src/index.js';
import { Iterations } from '../../src/link/bridge/iterations.js';
import { attempt } from '../jobs/support.js';
import { ROLES } from '../support/cli.js';
import { scratch, scratchFile } from '../support/scratch.js';
import { merged } from '../support/tables.js';
import { RUNS, byRole, copyOf, dataIn, runIn, stored } from './format-2.js';

const FEATURES = [
  ...['psi-ot', 'assessment', 'pipelined workers'],
  ...['choose batchSize', 'choose lr', 'choose pipelineDepth', 'choose codec', 'choose patience'],
];
const JSON_NAMES = /^(handshake|block|matched|offer|names|queries|screened|task|bin-names|verdict|assess|finished)$/;
/** Their bytes follow from the data and the follower's secret. The others are random, or hold rounded numbers. */
const FIXED_NAMES = /^(psi_count|psi_shared_count|ids_count|uses|cuts|bits|bits\.\d+|kept)$/;

const bytesIn = ({ data }) => Buffer.from(data.buffer, data.byteOffset, data.byteLength);

function withReleasedFeatures(handshake) {
  const json = JSON.parse(bytesIn(handshake));
  const data = Buffer.from(
    JSON.stringify({ ...json, features: json.features?.filter((one) => FEATURES.includes(one)) }),
  );
  return { ...handshake, shape: [data.length], data };
}

function describe(name, tensor) {
  if (JSON_NAMES.test(name)) return String(bytesIn(tensor)).replace(/"newRunId":"\w+"/, '"newRunId":"RUN"');
  // Its length depends on when a checkpoint has reached the disk.
  if (name === '_ckpt') return tensor.dtype;
  const content = FIXED_NAMES.test(name) ? ` ${bytesIn(tensor).toString('hex')}` : '';
  return `${tensor.dtype} [${tensor.shape}]${content}`.trimEnd();
}

async function conversationOf(job, options) {
  const said = byRole(() => []);
  const { send } = Iterations.prototype;
  vi.spyOn(Iterations.prototype, 'send').mockImplementation(function (name, given) {
    const { role } = this.settings;
    const tensor = name === 'handshake' ? withReleasedFeatures(given) : given;
    said[role].push(`${role} ${this.open.number} ${name} ${describe(name, tensor)}\n`);
    return send.call(this, name, tensor);
  });
  const ends = await attempt(job, options);
  for (const role of ROLES) if (ends[role] instanceof Error) throw ends[role];
  return [...said.leader, ...said.follower].join('');
}

/** The order of a JSON object's keys means nothing, nor does that of the features. */
const parsed = (text) =>
  text.split('\n').map((line) => {
    const [, head, json] = /^([^{]*)(.*)$/.exec(line);
    return [head, json && JSON.parse(json, (key, value) => (key === 'features' ? value.sort() : value))];
  });

const ids = (from, count) => ({
  data: scratchFile(['id', ...Array.from({ length: count }, (_, at) => from + at)].join('\n')),
});
const fixedNoise = { follower: { secretFile: stored('trees', 'finished', 'follower', 'secret') } };
const newRun = (...settings) => merged(runIn(scratch()), ...settings);
const scoring = (name, ...settings) =>
  merged(
    RUNS[name].predict(),
    runIn(stored(name, 'finished'), 'from'),
    { leader: { out: path.join(scratch(), 'scores.csv') } },
    ...settings,
  );
const withoutLists = () => merged(dataIn('train', 'jsonl'), { follower: { exclude: ['basket'] } });

const CONVERSATIONS = {
  match: [match, () => ({ leader: ids(0, 9), follower: ids(4, 7), idFormat: 'number' })],
  'match-by-ot': [match, () => ({ leader: ids(0, 1200), follower: ids(700, 800) })],
  'count-only': [match, () => ({ leader: { ...ids(0, 9), exact: true }, follower: ids(4, 7), countOnly: true })],
  screen: [
    screen,
    () =>
      merged(withoutLists(), {
        leader: { bins: 3, weightColumn: 'weight' },
        follower: { shareNames: true, minBinRows: 10 },
      }),
  ],
  'trees-of-three-classes': [
    train,
    () => newRun(withoutLists(), fixedNoise, { method: 'trees', leader: { trees: 1, depth: 2, bins: 4 } }),
  ],
  'trees-resumed': [train, () => merged(RUNS.trees.train(), runIn(copyOf('trees', 'interrupted')))],
  'trees-extended': [
    train,
    () =>
      newRun(RUNS.trees.train(), fixedNoise, runIn(stored('trees', 'finished'), 'initFrom'), { leader: { trees: 1 } }),
  ],
  scorecard: [train, () => newRun(RUNS.scorecard.train(), fixedNoise, { leader: { trees: 3 } })],
  'network-assessed': [
    train,
    () => newRun(dataIn('train'), { idFormat: 'email', leader: { epochs: 1, testColumn: 'late', codec: 'bf16' } }),
  ],
  'predict-trees': [predict, () => scoring('trees')],
  'predict-with-names': [predict, () => scoring('scorecard')],
  'predict-network': [predict, () => scoring('network', { follower: { shareNames: true } })],
};

test.each(Object.keys(CONVERSATIONS))('%s', async (name) => {
  const [job, options] = CONVERSATIONS[name];
  const file = path.join(import.meta.dirname, '__snapshots__', 'release-2', `${name}.txt`);
  const said = await conversationOf(job, options());
  expect(parsed(said)).toEqual(parsed(fs.readFileSync(file, 'utf8')));
});
