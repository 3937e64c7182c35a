// The rate and the latency of `fedbridge serve` under wrk, beside a bare Node server and the link's round trip.
import assert from 'node:assert/strict';
import { FaultProxy } from '../test/support/fault-proxy.js';
import { linkFlags, trainPair } from './support/commands.js';
import { unusedPort } from './support/processes.js';
import { interleave, isQuick } from './support/rounds.js';
import { runWrk, servingData, startBareServer, startServing, stopAll, untilHealthy } from './support/serving.js';
import { atLeast, atMost, printFigure, printHeading, printRatio } from './support/table.js';

const SCHEDULE = { rounds: isQuick ? 1 : 3, warmUpRounds: 1 };
const FULL_SPEED = { connections: 64, seconds: isQuick ? 2 : 3 };
const ROUND_TRIP_MS = 40;
/** Each connection sends about one request a second, at random, so a slow answer hardly delays later requests. */
const STEADY = { connections: 500, pauseMs: 1000 - ROUND_TRIP_MS, seconds: isQuick ? 3 : 8 };

export async function run() {
  const { files, leaderRows, followerRows } = servingData();
  const trained = await trainPair(files, ['--align', 'ordered', '--epochs', 2]);
  const [echoPort, lookupPort] = [await unusedPort(), await unusedPort()];
  const processes = [startBareServer(echoPort), startBareServer(lookupPort, followerRows)];
  const sources = { file: ['--data', files.follower.data], lookup: ['--lookup-url', `http://127.0.0.1:${lookupPort}`] };

  async function startPair(source, proxy) {
    const [link, port] = [await linkFlags(proxy), await unusedPort()];
    processes.push(
      startServing([...link.leader, '--from', trained.leader.dir, '--http', port]),
      startServing([...link.follower, '--from', trained.follower.dir, ...sources[source]]),
    );
    await untilHealthy(port);
    return port;
  }

  async function measure(port, load) {
    const figures = await runWrk(port, leaderRows, load);
    assert.equal(figures.badStatuses + figures.socketErrors, 0, figures.stdout);
    return figures;
  }

  const ports = { echo: echoPort, file: await startPair('file'), lookup: await startPair('lookup') };
  const rates = await interleave(
    Object.keys(ports),
    SCHEDULE,
    async (name) => (await measure(ports[name], FULL_SPEED)).rate,
  );
  printHeading(`One row a request from 64 clients, on loopback. Medians of ${SCHEDULE.rounds} rounds.`, 'bare echo');
  printRatio("the follower's rows in a file", '/s', rates.file, rates.echo, atLeast(0.25));
  printRatio("the follower's rows by lookup", '/s', rates.lookup, rates.echo, atLeast(0.25));

  const proxy = new FaultProxy({ rttMs: ROUND_TRIP_MS });
  const farPort = await startPair('lookup', proxy);
  const { far } = await interleave(['far'], SCHEDULE, () => measure(farPort, STEADY));
  const figure = (name) => far.map((figures) => figures[name]);
  printHeading(`A steady load at ${ROUND_TRIP_MS} ms, by lookup. Medians of ${SCHEDULE.rounds} rounds.`, 'round trip');
  printFigure('requests', '/s', figure('rate'));
  printRatio('p50', 'ms', figure('p50Ms'), [ROUND_TRIP_MS]);
  printRatio('p99', 'ms', figure('p99Ms'), [ROUND_TRIP_MS], atMost(1.5));
  await stopAll(processes);
  await proxy.stop();
}
