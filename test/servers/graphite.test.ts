// The whole chain: two training processes, the statsd daemon, carbon, graphite-web and the dashboard's queries.
// Needs Debian's graphite-carbon and graphite-web.
import { spawn } from 'node:child_process';
import dgram from 'node:dgram';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { expect, onTestFailed, onTestFinished, test, vi } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { clientOf, followerRow, leaderRow, lookupService } from '../jobs/serve/support.js';
import { QUICK, trainBoth } from '../jobs/support.js';
import { startServers } from '../server/support.js';
import { commandPair } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { customers, writeTables } from '../support/tables.js';

const dashboard = JSON.parse(fs.readFileSync(packagePath('deploy/monitoring/dashboard.json'), 'utf8'));
const queries = dashboard.panels.flatMap(({ title, targets = [] }) => targets.map(({ target }) => ({ title, target })));

/** The command whose metrics a query shows. */
const commandOf = ({ target }) => /\.(serve|server)\./.exec(target)?.[1] ?? 'train';

const eventually = (probe) => vi.waitFor(probe, { timeout: 90_000, interval: 1000 });

async function freePorts(tcpCount) {
  const sockets = Array.from({ length: tcpCount }, () => net.createServer().listen(0, '127.0.0.1'));
  sockets.unshift(dgram.createSocket('udp4').bind(0, '127.0.0.1'));
  await Promise.all(sockets.map((socket) => once(socket, 'listening')));
  const ports = sockets.map((socket) => socket.address().port);
  await Promise.all(sockets.map((socket) => once(socket.close(), 'close')));
  return ports;
}

function start(command, args, env = {}) {
  const child = spawn(command, args, { env: { ...process.env, ...env } });
  let output = '';
  for (const stream of [child.stdout, child.stderr])
    stream.on('data', (text) => (output = (output + text).slice(-3000)));
  const closed = once(child, 'close');
  const stop = (signal) => (child.kill(signal), closed);
  onTestFinished(() => stop('SIGTERM'));
  onTestFailed(() => console.error(`${args.join(' ')}\n${output}`));
  return stop;
}

async function startMonitoring([statsd, admin, carbon, carbonQuery, web]) {
  start('bash', [packagePath('deploy/monitoring/start.sh'), scratch()], {
    PATH: `${packagePath('node_modules/.bin')}${path.delimiter}${process.env.PATH}`,
    STATSD_PORT: statsd,
    STATSD_ADMIN_PORT: admin,
    CARBON_PORT: carbon,
    CARBON_QUERY_PORT: carbonQuery,
    GRAPHITE_PORT: web,
    FLUSH_SECONDS: 2,
  });
  const ask = async (route, parameters) => {
    const response = await fetch(`http://127.0.0.1:${web}/${route}?${new URLSearchParams(parameters)}`);
    if (!response.ok) throw new Error(`${JSON.stringify(parameters)}: ${await response.text()}`);
    return response.json();
  };
  /** The series that hold a value in the period, each with its values. */
  const render = async (target, from = '-5min') => {
    const found = await ask('render', { target, from, format: 'json', noNullPoints: true });
    return found.map(({ target: name, datapoints }) => ({ name, values: datapoints.map(([value]) => value) }));
  };
  async function emptyQueries(command, job) {
    const empty = [];
    for (const { target } of queries.filter((query) => commandOf(query) === command))
      if ((await render(target.replaceAll('$job', job))).length === 0) empty.push(target);
    return empty;
  }
  await eventually(async () => expect(await render('stats.counters.statsd.bad_lines_seen.count')).toHaveLength(1));
  return { ask, render, emptyQueries };
}

function startParty(role, listenPort, peerPort, statsdPort, ...flags) {
  const link = ['--role', role, '--listen', `127.0.0.1:${listenPort}`, '--peer', `127.0.0.1:${peerPort}`];
  const metrics = ['--statsd', `udp://127.0.0.1:${statsdPort}`, '--statsd-tags', 'graphite'];
  return start(process.execPath, [packagePath('dist/cli/main.js'), ...link, '--out', scratch(), ...metrics, ...flags]);
}

test(
  'every panel shows a run while it trains, and a killed run stops looking alive',
  { timeout: 300_000 },
  async () => {
    const ports = await freePorts(6);
    const [statsdPort, leaderPort, followerPort] = [ports[0], ports[5], ports[6]];
    const { ask, render, emptyQueries } = await startMonitoring(ports);
    // The run goes on until it is killed, so the test does not depend on how fast it trains.
    const stoppers = [
      startParty('leader', leaderPort, followerPort, statsdPort, '--epochs', '1000000'),
      startParty('follower', followerPort, leaderPort, statsdPort),
    ];

    const [, tag, expr] = /^tag_values\((\w+), (.*)\)$/.exec(dashboard.templating.list.at(-1).query);
    const [job] = await eventually(async () => {
      const jobs = await ask('tags/autoComplete/values', { tag, expr });
      expect(jobs).toHaveLength(1);
      return jobs;
    });
    const ofJob = (target) => target.replaceAll('$job', job);
    const panel = (title, from) => render(ofJob(queries.find((query) => query.title === title).target), from);

    await eventually(async () => {
      expect(await emptyQueries('train', job)).toEqual([]);
      const states = (await panel('Link')).map(({ name, values }) => `${name} ${values.at(-1)}`);
      expect(states.sort()).toEqual(['follower.0 4', 'leader.0 4']);
    });
    const [computing] = await panel('Computing and waiting');
    expect(computing.name).toMatch(/^\w+\.0 computing$/);
    expect(Math.max(...computing.values)).toBeGreaterThan(0);
    const [badLines] = await render('stats.counters.statsd.bad_lines_seen.count');
    expect(Math.max(...badLines.values)).toBe(0);

    await Promise.all(stoppers.map((stop) => stop('SIGKILL')));
    await eventually(async () => expect(await panel('Link', '-6s')).toEqual([]));
    expect(await render('stats.counters.statsd.bad_lines_seen.count', '-6s')).toHaveLength(1);
  },
);

test('every panel of serving shows a pair under load', { timeout: 300_000 }, async () => {
  const ports = await freePorts(5);
  const { emptyQueries } = await startMonitoring(ports);
  const run = writeTables();
  await trainBoth(run, QUICK);
  const { url: lookupUrl } = await lookupService(customers().map(followerRow));
  const pair = await commandPair({
    command: 'serve',
    statsd: `udp://127.0.0.1:${ports[0]}`,
    statsdTags: 'graphite',
    applicationId: 'scoring',
    leader: { from: run.leader.out, http: ports[5] },
    follower: { from: run.follower.out, lookupUrl },
  });
  const { leader } = pair.startBoth();
  const { send, healthIs } = clientOf(ports[5]);
  await healthIs(200);
  leader.kill('SIGHUP');
  const drifted = customers().map((row) => ({ ...leaderRow(row), region: 'abroad' }));
  await eventually(async () => {
    for (const rows of [drifted, [{}]]) await send({ rows });
    expect(await emptyQueries('serve', 'scoring')).toEqual([]);
  });
});

test('every panel of the job server shows a pair that has run a job', { timeout: 300_000 }, async () => {
  const ports = await freePorts(4);
  const { emptyQueries } = await startMonitoring(ports);
  const server = { statsd: `udp://127.0.0.1:${ports[0]}`, statsdTags: 'graphite', applicationId: 'queue' };
  const pair = await startServers({ leader: { server }, follower: { server } });
  await pair.both(await pair.submit('match'));
  await eventually(async () => expect(await emptyQueries('server', 'queue')).toEqual([]));
});
