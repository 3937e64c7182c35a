// Round trips and a one-way stream between two processes on loopback, beside raw TCP.
import { generateKeyPair } from '../dist/jobs/keygen.js';
import { LinkPair } from './support/link-pair.js';
import { scratchDirectory } from './support/processes.js';
import { interleave, isQuick } from './support/rounds.js';
import { atLeast, atMost, printHeading, printRatio } from './support/table.js';

const MIB = 2 ** 20;
const LINKS = ['raw', 'fedbridge', 'fedlearner', 'tls'];
const SCHEDULE = isQuick ? { rounds: 1, warmUpRounds: 1 } : { rounds: 9, warmUpRounds: 2 };
const SIZES = [
  { name: '4 B', bytes: 4, trips: 1000, limits: { fedbridge: 4, fedlearner: 9 } },
  { name: '64 KiB', bytes: 2 ** 16, trips: 300, limits: { fedbridge: 2.5, fedlearner: 4 } },
  { name: '1 MiB', bytes: MIB, trips: 50, limits: { fedbridge: 2.5, fedlearner: 3.5 } },
  { name: '16 MiB', bytes: 16 * MIB, trips: 4, limits: { fedbridge: 2, fedlearner: 3 } },
];
/** Several times what the bridge will buffer. */
const STREAM_TENSORS = 256;

const shortened = (count) => (isQuick ? Math.ceil(count / 4) : count);

async function pinnedCertificates() {
  const dir = scratchDirectory();
  const [leader, follower] = await Promise.all(['leader', 'follower'].map((name) => generateKeyPair(name, dir)));
  const options = (own, peer) => ({ cert: own.certPath, key: own.keyPath, ca: peer.certPath });
  return { leader: options(leader, follower), follower: options(follower, leader) };
}

function print(tripsMs, streams) {
  const method = `A float32 tensor each way, or a stream of them one way. Medians of ${SCHEDULE.rounds} rounds.`;
  printHeading(method, 'raw TCP');
  for (const [link, suffix] of [
    ['fedbridge', ''],
    ['fedlearner', ", Fedlearner's protocol"],
  ]) {
    for (const [{ name, limits }, ms] of tripsMs) {
      printRatio(`Round trip of ${name}${suffix}`, 'ms', ms[link], ms.raw, atMost(limits[link]));
    }
    const target = link === 'fedbridge' ? atLeast(0.55) : undefined;
    printRatio(`Stream of 1 MiB${suffix}`, 'MiB/s', streams[link], streams.raw, target);
  }
  printHeading('The same rounds with mutual TLS.', 'clear text');
  for (const [{ name }, ms] of tripsMs) printRatio(`Round trip of ${name}, TLS`, 'ms', ms.tls, ms.fedbridge);
  printRatio('Stream of 1 MiB, TLS', 'MiB/s', streams.tls, streams.fedbridge);
}

export async function run() {
  const pair = new LinkPair();
  await pair.openRaw('raw');
  await pair.openBridge('fedbridge');
  await pair.openBridge('fedlearner', { protocol: 'fedlearner' });
  await pair.openBridge('tls', { tls: await pinnedCertificates() });
  const tripsMs = new Map();
  for (const size of SIZES) {
    const measure = (link) => pair.time(link, 'roundTrip', size.bytes, shortened(size.trips));
    tripsMs.set(size, await interleave(LINKS, SCHEDULE, measure));
  }
  const mibPerSecond = async (link) => 1000 / (await pair.time(link, 'oneWay', MIB, shortened(STREAM_TENSORS)));
  const streams = await interleave(LINKS, SCHEDULE, mibPerSecond);
  await pair.close();
  print(tripsMs, streams);
}
