// The demo's time, the peak memory of training, and memory over a million iterations.
import { ROLES, startCommand, trainPair } from './support/commands.js';
import { bankData } from './support/datasets.js';
import { LinkPair } from './support/link-pair.js';
import { scratchDirectory } from './support/processes.js';
import { interleave, isQuick } from './support/rounds.js';
import { atMost, printFigure, printHeading, printRatio, under } from './support/table.js';

const MIB = 2 ** 20;
const ITERATIONS = isQuick ? 100_000 : 1_000_000;
const SAMPLES = 20;
/** What "flat" allows. With some 15 MiB alive, it is about two bytes an iteration. */
const MOST_GROWTH = 1.1;

async function measureDemo() {
  const schedule = isQuick ? { rounds: 1 } : { rounds: 5, warmUpRounds: 1 };
  const { demo } = await interleave(['demo'], schedule, async () => {
    const startMs = performance.now();
    await startCommand(['demo', '--out', scratchDirectory()]).ended;
    return (performance.now() - startMs) / 1000;
  });
  printHeading(`From the start of the process to its end. Median of ${schedule.rounds} runs.`);
  printFigure('fedbridge demo', 's', demo, under(3));
}

async function measurePeaks() {
  const { files } = bankData();
  const rounds = isQuick ? 1 : 3;
  const nodeFlags = ['--import', import.meta.resolve('./support/peak-memory.js')];
  const { runs } = await interleave(['runs'], { rounds }, () => trainPair(files, [], { nodeFlags }));
  printHeading(`Default flags, so with the private set intersection. Medians of ${rounds} runs.`);
  for (const role of ROLES) {
    const peaksMiB = runs.map((run) => run[role].log.find((line) => 'peakMiB' in line).peakMiB);
    printFigure(`Peak resident memory, ${role}`, 'MiB', peaksMiB, under(200));
  }
}

async function measureGrowth() {
  const pair = new LinkPair();
  await pair.openBridge('bridge');
  const work = { name: 'bridge', bytes: 256, count: ITERATIONS / SAMPLES, overlap: 64 };
  const samples = [];
  while (samples.length < SAMPLES) samples.push(await pair.askBoth('iterate', work));
  await pair.close();

  const quarter = SAMPLES / 4;
  const method = `${ITERATIONS} iterations of ${work.bytes} B each way, ${work.overlap} in flight.`;
  printHeading(`${method} The last quarter beside the first.`, 'at the start');
  for (const [at, role] of ROLES.entries()) {
    for (const [name, key, target] of [
      ['Memory alive after collection', 'liveBytes', atMost(MOST_GROWTH)],
      ['Resident memory', 'residentBytes'],
    ]) {
      const mib = samples.map((sample) => sample[at][key] / MIB);
      printRatio(`${name}, ${role}`, 'MiB', mib.slice(-quarter), mib.slice(0, quarter), target);
    }
  }
}

export async function run() {
  await measureDemo();
  await measurePeaks();
  await measureGrowth();
}
