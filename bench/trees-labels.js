// What the follower of trees can infer of the labels from the cuts that it was asked for, and what it could before.
import { Random } from '../dist/core/random.js';
import { bitsOf, cutCountOf } from '../dist/methods/trees/model/cuts.js';
import { areaUnderRoc } from '../dist/metrics/auc.js';
import { bankData } from './support/datasets.js';
import { binnedRows, simulate } from './support/simulated-trees.js';

const [ROUNDS, SEEDS, KNOWN_LABELS, DRAWS] = [100, [0, 1, 2], 50, 20];
const meanOf = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const dot = (a, b) => a.reduce((sum, value, row) => sum + value * b[row], 0);

/** A cut's bits with mean 0 and deviation `weight`, and with its rarer side positive. */
function signalOf({ layouts, columns }, { feature, index }, weight) {
  const packed = bitsOf(layouts[feature], index, columns[feature]);
  const bits = Float64Array.from(columns[feature], (_, row) => (packed[row >> 3] >> (row & 7)) & 1);
  const share = meanOf(bits);
  const scale = (Math.sign(0.5 - share) * weight) / Math.sqrt(share * (1 - share));
  return bits.map((bit) => scale * (bit - share));
}

function combined(signals, factorOf) {
  const scores = new Float64Array(signals[0].length);
  for (const signal of signals) {
    const factor = factorOf(signal);
    for (let row = 0; row < scores.length; row++) scores[row] += factor * signal[row];
  }
  return scores;
}

/** The AUC of three attacks. Those without labels are granted the right sign. */
function attack(signals, labels) {
  const unsigned = (scores) => 0.5 + Math.abs(areaUnderRoc(scores, labels) - 0.5);
  const rareSides = combined(signals, () => 1);
  let component = rareSides;
  for (let step = 0; step < 20; step++) {
    const size = Math.sqrt(dot(component, component));
    component = combined(signals, (signal) => dot(signal, component) / size);
  }
  const informed = Array.from({ length: DRAWS }, (_, draw) => {
    const order = new Random('known', draw).shuffle(Array.from(labels.keys()));
    const [known, rest] = [order.slice(0, KNOWN_LABELS), order.slice(KNOWN_LABELS)];
    const rate = meanOf(known.map((row) => labels[row]));
    const scores = combined(signals, (signal) => meanOf(known.map((row) => signal[row] * (labels[row] - rate))));
    return areaUnderRoc(...[scores, labels].map((all) => rest.map((row) => all[row])));
  });
  return [unsigned(rareSides), unsigned(component), meanOf(informed)];
}

async function beforeAndAfter(data) {
  const { follower, labels } = data;
  // Before training, every feature counts alike. After it, a cut counts more the earlier it was asked for.
  const before = follower.layouts.flatMap((layout, feature) => {
    const length = cutCountOf(layout);
    return Array.from({ length }, (_, index) => signalOf(follower, { feature, index }, length ** -0.5));
  });
  const after = (await simulate(data, ROUNDS)).cuts.map((cut, at) => signalOf(follower, cut, (1 + at) ** -0.5));
  return [attack(before, labels), attack(after, labels)];
}

export async function run() {
  const { files } = bankData();
  console.log(`AUC against the labels, before and after ${ROUNDS} rounds. Means of ${SEEDS.length} seeds.`);
  for (const isSwapped of [false, true]) {
    const results = [];
    for (const seed of SEEDS) {
      const data = await binnedRows(files, seed);
      results.push(await beforeAndAfter(isSwapped ? { ...data, leader: data.follower, follower: data.leader } : data));
    }
    console.log(`The follower holds the ${isSwapped ? 'first 4' : 'last 12'} columns:`);
    ['rare sides', 'first component', `${KNOWN_LABELS} known labels`].forEach((name, at) => {
      const [before, after] = [0, 1].map((when) => meanOf(results.map((result) => result[when][at])).toFixed(2));
      console.log(`  ${name.padEnd(18)} ${before} -> ${after}`);
    });
  }
}
