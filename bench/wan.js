// A distant peer, through a delaying proxy in this process: large tensors, --pipeline-depth and --codec.
import { FaultProxy } from '../test/support/fault-proxy.js';
import { trainPair } from './support/commands.js';
import { bankData } from './support/datasets.js';
import { LinkPair } from './support/link-pair.js';
import { interleave, isQuick } from './support/rounds.js';
import { atLeast, atMost, printDifference, printHeading, printRatio, within } from './support/table.js';

const RTT_MS = 40;
const PATHS = [
  { name: `1 MiB at ${RTT_MS} ms`, mbit: Infinity, trips: 4, limit: 1.3 },
  { name: `1 MiB at ${RTT_MS} ms and 100 Mbit/s`, mbit: 100, trips: 2, limit: 1.05 },
];
const CODECS = { bf16: { byteShare: 0.52 }, int8: { byteShare: 0.33 } };
const AUC_TOLERANCES = { '--pipeline-depth 8': 0.015, '--codec bf16': 0.01, '--codec int8': 0.01 };
const JOINED = ['--align', 'ordered'];
const stepsOnly = (epochs) => [...JOINED, '--valid-fraction', 0, '--epochs', epochs];

async function measureRoundTrips() {
  const schedule = isQuick ? { rounds: 1, warmUpRounds: 1 } : { rounds: 7, warmUpRounds: 2 };
  printHeading(`Round trips, both through the same proxy. Medians of ${schedule.rounds} rounds.`, 'raw TCP');
  for (const { name, mbit, trips, limit } of PATHS) {
    const [pair, proxy] = [new LinkPair(), new FaultProxy({ rttMs: RTT_MS, mbit })];
    await pair.openRaw('raw', { proxy });
    await pair.openBridge('bridge', { proxy });
    const ms = await interleave(['raw', 'bridge'], schedule, (link) => pair.time(link, 'roundTrip', 2 ** 20, trips));
    await pair.close();
    proxy.stop();
    printRatio(name, 'ms', ms.bridge, ms.raw, atMost(limit));
  }
}

async function measurePipeline(files) {
  const [rounds, epochs] = isQuick ? [1, 1] : [3, 2];
  const method = `Steps over seconds.train at ${RTT_MS} ms, for ${epochs} epochs. Medians of ${rounds} runs.`;
  printHeading(method, 'depth 1');
  const rates = await interleave([1, 8], { rounds }, async (depth) => {
    const proxy = new FaultProxy({ rttMs: RTT_MS });
    const { leader } = await trainPair(files, [...stepsOnly(epochs), '--pipeline-depth', depth], { proxy });
    proxy.stop();
    return leader.summary.steps / leader.summary.seconds.train;
  });
  printRatio('Training with --pipeline-depth 8', 'steps/s', rates[8], rates[1], atLeast(6));
}

/** A run sends the same bytes each time, so one of each is enough. */
async function measureBytes(files) {
  const epochs = isQuick ? 5 : 20;
  printHeading(`Both directions of ${epochs} epochs. The proxy also counts framing and the handshake.`, '--codec none');
  const countMiB = async (codec) => {
    const proxy = new FaultProxy();
    const { leader } = await trainPair(files, [...stepsOnly(epochs), '--codec', codec], { proxy });
    proxy.stop();
    const { sent, received } = leader.summary.bytes;
    return { 'Tensor bytes': (sent + received) / 2 ** 20, 'Bytes through the proxy': proxy.bytes / 2 ** 20 };
  };
  const plain = await countMiB('none');
  for (const [codec, { byteShare }] of Object.entries(CODECS)) {
    for (const [name, mib] of Object.entries(await countMiB(codec))) {
      printRatio(`${name}, --codec ${codec}`, 'MiB', [mib], [plain[name]], atMost(byteShare));
    }
  }
}

/** The schedule of a pipeline is fixed, so its result does not depend on the delay. */
async function measureAccuracy(files) {
  const rounds = isQuick ? 1 : 5;
  printHeading(`Validation AUC with default training and no delay. Medians of ${rounds} seeds.`, 'plain', 'change');
  const aucs = await interleave(['plain', ...Object.keys(AUC_TOLERANCES)], { rounds }, async (variant, seed) => {
    const flags = variant === 'plain' ? [] : variant.split(' ');
    const { leader } = await trainPair(files, [...JOINED, '--seed', seed, ...flags]);
    return leader.summary.valid.auc;
  });
  for (const [variant, tolerance] of Object.entries(AUC_TOLERANCES)) {
    printDifference(`AUC with ${variant}`, aucs[variant], aucs.plain, within(tolerance));
  }
}

export async function run() {
  await measureRoundTrips();
  const { files } = bankData();
  await measurePipeline(files);
  await measureBytes(files);
  await measureAccuracy(files);
}
