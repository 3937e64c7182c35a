// Each party of `serve` against a peer that says what the second release says, word for word.
import { expect, test } from 'vitest';
import { deriveSeed } from '../../src/core/random.js';
import { servingPair } from '../jobs/serve/support.js';
import { readJson } from '../support/cli.js';
import { merged } from '../support/tables.js';
import { dataIn, readScores, roughly, runIn, stored } from './format-2.js';
import { scriptedPeer } from './scripted-peer.js';

const RUN = `${readJson(stored('scorecard', 'finished', 'leader', 'summary.json')).runId} at step 10`;
const HANDSHAKE = {
  versions: [1],
  command: 'serve --id-column (2 columns) --id-format caseless,number',
  layout: 'file',
  workers: 1,
  features: ['streamed-rounds'],
  pairing: RUN,
  pairings: [RUN],
};
const HOLDING = { kind: 'holding', number: 1, runs: [RUN], latest: RUN, names: [['plan', 'share', 'spend']] };
const USING = { kind: 'using', runs: [RUN], heard: 1 };
/** The follower lacks the first. */
const ASK = { kind: 'ask', run: RUN, ids: ['ab0\x00200', 'ab0\x00202'] };
const ANSWER = [
  { dtype: 'uint8', shape: [2], data: [0, 1] },
  { dtype: 'uint8', shape: [1, 4], data: [1, 1, 0, 1] },
];

async function serving(role, own, intercept) {
  const pair = await servingPair(
    merged(dataIn('score'), runIn(stored('scorecard', 'finished'), 'from'), { [role]: own }),
  );
  const stop = new AbortController();
  const ending = pair.start(role, { interrupt: stop.signal });
  const peer = await scriptedPeer(pair.options[role === 'leader' ? 'follower' : 'leader'], HANDSHAKE, intercept);
  expect(peer.handshake).toMatchObject({ ...HANDSHAKE, features: expect.arrayContaining(HANDSHAKE.features) });
  expect(peer.runKey).toBe(deriveSeed('serve', RUN).toString('hex'));
  return { pair, peer, stop, ending };
}

test('the follower', async () => {
  const { peer, stop, ending } = await serving('follower', { maxIdsPerMinute: 3 });
  await peer.hear({ ...HOLDING, lookupTimeoutMs: 0 });
  await peer.say(USING);
  await peer.say({ ...ASK, round: 0, ids: [] });
  await peer.hear({ kind: 'answer', round: 0, outcome: 'ok', tensors: [{ dtype: 'uint8', shape: [0], data: [] }] });
  await peer.say({ ...ASK, round: 1 });
  await peer.hear({ kind: 'answer', round: 1, outcome: 'ok', tensors: ANSWER });
  await peer.say({ ...ASK, round: 2 });
  await peer.hear({ kind: 'answer', round: 2, outcome: 'over-limit' });
  stop.abort();
  await peer.hear({ kind: 'leaving' });
  await peer.say({ kind: 'release' });
  expect((await ending).code).toBe('ABORTED');
});

test('the leader', async () => {
  const usings = [];
  // It probes at times of its own, and says each time which run it is using.
  const { pair, peer } = await serving('leader', {}, (message, say) => {
    if (message.kind === 'using') return usings.push(message);
    if (message.ids?.length !== 0) return false;
    const none = { dtype: 'uint8', shape: [0], data: new Uint8Array() };
    return say({ kind: 'answer', round: message.round, outcome: 'ok' }, [none]).catch(() => {});
  });
  await peer.say({ ...HOLDING, lookupTimeoutMs: 500 });
  await pair.healthIs(200);
  expect(usings[0]).toEqual(USING);
  async function answerWith(outcome, tensors = []) {
    const ids = [200, 202].map((account) => ['AB0', String(account)]);
    const response = pair.send({ ids, reasons: 2 });
    const { round } = await peer.hear({ ...ASK, round: expect.any(Number) });
    const typed = tensors.map((tensor) => ({ ...tensor, data: Uint8Array.from(tensor.data) }));
    await peer.say({ kind: 'answer', round, outcome }, typed);
    return response;
  }

  const { prediction, score, reason1, reason2 } = readScores(stored('scorecard', 'scores.csv'))[2];
  const { body } = await answerWith('ok', ANSWER);
  expect(body.predictions).toMatchObject([
    { prediction: null },
    roughly({ prediction, score, reasons: [reason1, reason2].filter(Boolean) }),
  ]);
  expect([(await answerWith('over-limit')).status, (await answerWith('failed')).status]).toEqual([429, 503]);
  await peer.say({ kind: 'leaving' });
  await peer.hear({ kind: 'release' });
});
