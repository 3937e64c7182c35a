// The chart in `helm`. No kubelet runs here, so `startPods` does its part: it lays out the volumes and starts the workers.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { loadAll } from 'js-yaml';
import { expect, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { JobClient } from '../../src/index.js';
import { generateKeyPair } from '../../src/jobs/keygen.js';
import { clientOf, followerRow, leaderRow, lookupService } from '../jobs/serve/support.js';
import { QUICK, predictBoth, trainBoth } from '../jobs/support.js';
import { PROGRAM, metricsOf, readJson, start, until } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { fixture, scratch, scratchFile } from '../support/scratch.js';
import { customers, writeTables } from '../support/tables.js';

const CHART = packagePath('deploy/helm/fedbridge');
const LEAST = { image: 'fedbridge:test', role: 'leader', token: { value: 'a shared secret' }, insecure: true };
const EXISTING = {
  workers: 3,
  token: { existingSecret: 'our-token' },
  clusterToken: { existingSecret: 'our-cluster-token' },
  insecure: false,
  tls: { existingSecret: 'our-tls' },
  data: { existingClaim: 'our-data', path: 'bank.csv' },
  run: { existingClaim: 'our-run' },
};

const SERVING = { command: 'serve', run: { existingClaim: 'our-run' }, serve: { httpTokenSecret: 'callers' } };

const SERVER = { command: 'server', server: { policy: { datasets: {} } } };

function helm(args, values) {
  const file = scratchFile(JSON.stringify({ ...LEAST, ...values }), 'values.json');
  // Without a configuration, helm can reach no cluster.
  const env = { ...process.env, KUBECONFIG: path.join(scratch(), 'none') };
  const result = spawnSync('helm', [...args, CHART, '--values', file], { encoding: 'utf8', env });
  if (result.error) throw result.error;
  return result;
}

/** The rendered objects, by kind. */
function render(values, release = 'bank') {
  const { status, stdout, stderr } = helm(['template', release, '--namespace', 'ml'], values);
  expect(status, stderr).toBe(0);
  const kinds = { Job: [], StatefulSet: [], Service: [], Secret: [], ConfigMap: [], PersistentVolumeClaim: [] };
  for (const object of loadAll(stdout).filter(Boolean)) kinds[object.kind].push(object);
  const [{ spec }] = [...kinds.Job, ...kinds.StatefulSet];
  return { ...kinds, job: spec, pod: spec.template.spec };
}

function mountVolumes({ pod, Secret, ConfigMap }) {
  const root = scratch();
  for (const { name, mountPath, subPath } of pod.containers[0].volumeMounts) {
    const dir = path.join(root, mountPath);
    const { secret, persistentVolumeClaim } = pod.volumes.find((volume) => volume.name === name);
    if (subPath) fs.writeFileSync(dir, ConfigMap[0].data[subPath].replaceAll('"/data/', `"${root}/data/`));
    else fs.mkdirSync(dir, { recursive: true });
    if (persistentVolumeClaim?.claimName === 'parity') fs.cpSync(fixture('parity'), dir, { recursive: true });
    if (!secret) continue;
    const { data } = Secret.find(({ metadata }) => metadata.name === secret.secretName);
    for (const [key, value] of Object.entries(data)) {
      fs.writeFileSync(path.join(dir, key), Buffer.from(value, 'base64'), { mode: secret.defaultMode });
    }
  }
  return root;
}

/** Each pod has its own volumes and, in place of its name, its own loopback address. */
async function startPods(chart) {
  const masterPort = await freePorts();
  return Array.from({ length: chart.job.completions }, (_, index) => {
    const root = mountVolumes(chart);
    const args = chart.pod.containers[0].args.map((arg) =>
      arg
        .replace('=/', `=${root}/`)
        .replace(/(--master-addr=.*):\d+/, `$1:${masterPort}`)
        .replace(/bank-(0|\{rank\})\.bank\.ml\.svc\.cluster\.local/, '127.0.1.1$1')
        .replace(/shop-(0|\{rank\})\.shop\.ml\.svc\.cluster\.local/, '127.0.2.1$1'),
    );
    return { runDir: path.join(root, 'volume/run'), ...start(args, { env: { JOB_COMPLETION_INDEX: String(index) } }) };
  });
}

async function tlsOfBoth() {
  const dir = scratch();
  const [bank, shop] = await Promise.all(['bank', 'shop'].map((name) => generateKeyPair(name, dir)));
  const read = (file) => fs.readFileSync(file, 'utf8');
  const tls = (own, peer) => ({ cert: read(own.certPath), key: read(own.keyPath), ca: read(peer.certPath) });
  return { leader: tls(bank, shop), follower: tls(shop, bank) };
}

test.each([{}, EXISTING, SERVING, SERVER, { workers: 2, listen: { serviceType: 'LoadBalancer' } }])(
  'it lints: %j',
  (values) => {
    const { status, stdout } = helm(['lint', '--strict'], values);
    expect(status, stdout).toBe(0);
  },
);

test.each([
  [{ role: 'boss' }, /role/],
  [{ image: '' }, /image/],
  [{ workers: 0 }, /workers/],
  [{ wrokers: 2 }, /wrokers/],
  [{ token: {} }, /token.value or token.existingSecret/],
  [{ insecure: false }, /insecure=true/],
  [{ tls: { existingSecret: 'ours' } }, /insecure=true/],
  [{ insecure: false, tls: { cert: 'alone' } }, /all of tls.cert, tls.key and tls.ca/],
  [{ listen: { enabled: false } }, /set peer/],
  [{ data: { path: 'bank.csv' } }, /data.existingClaim/],
  [{ ...SERVING, run: {} }, /run.existingClaim/],
  [{ ...SERVING, serve: {} }, /serve.httpTokenSecret/],
  [{ ...SERVING, workers: 2 }, /serve.replicas/],
  [{ ...SERVING, role: 'follower' }, /either data.path or serve.lookupUrl/],
  [{ ...SERVING, peer: 'shop:1', serve: { ...SERVING.serve, replicas: 2 } }, /a peer of its own/],
  [{ command: 'server' }, /server.policy/],
  [{ ...SERVER, data: EXISTING.data }, /Name the data in server.policy/],
  [{ args: ['--fresh'] }, /every restart would start over/],
])('it refuses %j', (values, message) => {
  const { status, stderr } = helm(['template', 'bank'], values);
  expect(status).toBe(1);
  expect(stderr).toMatch(message);
});

test('only 1 and 2 fail the Job', () => {
  const { rules } = render().job.podFailurePolicy;
  const actionOn = (code) =>
    rules.find(({ onExitCodes: on }) => on && on.values.includes(code) === (on.operator === 'In')).action;
  expect([1, 2].map(actionOn)).toEqual(['FailJob', 'FailJob']);
  expect([130, 137, 138, 143].map(actionOn)).toEqual(['Count', 'Count', 'Count', 'Count']);
  expect(rules[0]).toMatchObject({ action: 'Ignore', onPodConditions: [{ type: 'DisruptionTarget' }] });
});

test('the Services select the pods', () => {
  const { job, pod, Service } = render({ workers: 2, listen: { serviceType: 'LoadBalancer' } });
  const [headless, ...byRank] = Service;
  expect(job).toMatchObject({ completionMode: 'Indexed', completions: 2, parallelism: 2 });
  expect(headless).toMatchObject({
    metadata: { name: pod.subdomain },
    spec: { clusterIP: 'None', publishNotReadyAddresses: true },
  });
  expect(job.template.metadata.labels).toMatchObject(headless.spec.selector);
  expect(byRank.map(({ spec }) => spec.selector)).toEqual(
    ['0', '1'].map((rank) => ({ ...headless.spec.selector, 'batch.kubernetes.io/job-completion-index': rank })),
  );
});

test('existing Secrets and claims are mounted, and none is made', () => {
  const { pod, Secret, PersistentVolumeClaim } = render(EXISTING);
  const names = pod.volumes.flatMap((one) => one.secret?.secretName ?? one.persistentVolumeClaim?.claimName ?? []);
  expect(names.sort()).toEqual(['our-cluster-token', 'our-data', 'our-run', 'our-tls', 'our-token']);
  expect([...Secret, ...PersistentVolumeClaim]).toEqual([]);
});

test.each([
  { workers: 1, insecure: true, leaderDials: true },
  { workers: 2, insecure: true, leaderDials: true },
  { workers: 2, insecure: false, leaderDials: false },
])('two releases, run as rendered, follow PyTorch: %o', async ({ workers, insecure, leaderDials }) => {
  const { epochs, batchSize, runs } = readJson(fixture('parity', 'expected.json'));
  const [port, tls] = [await freePorts(), insecure ? {} : await tlsOfBoth()];
  const values = (role, peer, listens, args) => ({
    role,
    workers,
    insecure,
    tls: tls[role],
    peer: peer && `${peer}-{rank}.${peer}.ml.svc.cluster.local:${port}`,
    listen: { enabled: listens, port },
    data: { existingClaim: 'parity', path: `${role}.csv`, model: `${role}.onnx` },
    args: ['--preprocess=none', '--start-timeout=60', ...args],
  });
  const schedule = [`--epochs=${epochs}`, `--batch-size=${batchSize}`, '--no-shuffle', '--valid-fraction=0'];
  const optimizer = ['--optimizer=sgd', `--lr=${runs.sgd.optimizer.lr}`];
  const pods = [
    ...(await startPods(render(values('leader', leaderDials ? 'shop' : '', true, [...schedule, ...optimizer])))),
    ...(await startPods(render(values('follower', 'bank', leaderDials, []), 'shop'))),
  ];

  const ends = await Promise.all(pods.map(({ exited }) => exited));
  expect(
    ends.map(({ code }) => code),
    ends.map(({ stderr }) => stderr).join('\n'),
  ).toEqual(pods.map(() => 0));
  const losses = metricsOf(pods[0].runDir).map(({ loss }) => loss);
  expect(losses).toEqual(runs.sgd.losses.map((loss) => expect.closeTo(loss, 4)));
});

test('two pairs of replicas, run as rendered, pass their probes and score behind one Service', async () => {
  const run = writeTables();
  await trainBoth(run, QUICK);
  const [{ score }] = (await predictBoth(run, run)).rows;
  const { url: lookupUrl } = await lookupService(customers().map(followerRow));
  const port = await freePorts(3);
  const values = (role, peer, serve) => ({
    ...SERVING,
    role,
    peer: `${peer}-{rank}.${peer}.ml.svc.cluster.local:${port}`,
    listen: { port, serviceType: 'ClusterIP' },
    serve: { replicas: 2, ...serve },
  });
  const charts = {
    leader: render(values('leader', 'shop', SERVING.serve)),
    follower: render(values('follower', 'bank', { lookupUrl }), 'shop'),
  };
  charts.leader.Secret.push({ metadata: { name: 'callers' }, data: { token: btoa('secret') } });
  const bin = scratch();
  fs.writeFileSync(path.join(bin, 'fedbridge'), `#!/bin/sh\nexec '${process.execPath}' '${PROGRAM}' "$@"\n`, {
    mode: 0o755,
  });

  const pods = Object.entries(charts).flatMap(([role, chart]) =>
    Array.from({ length: chart.job.replicas }, (_, index) => {
      const root = mountVolumes(chart);
      fs.symlinkSync(run[role].out, path.join(root, 'volume/run'));
      const local = (arg) =>
        arg
          .replace(/(?<=^|=)\//, `${root}/`)
          .replace('$(POD_INDEX)', index)
          .replace('0.0.0.0:8080', `127.0.0.1:${port + 1 + index}`)
          .replace('bank-{rank}.bank.ml.svc.cluster.local', '127.0.1.1{rank}')
          .replace('shop-{rank}.shop.ml.svc.cluster.local', '127.0.2.1{rank}');
      const { args, livenessProbe } = chart.pod.containers[0];
      const [shell, ...probe] = livenessProbe.exec.command.map(local);
      const isAlive = () =>
        spawnSync(shell, probe, { env: { ...process.env, PATH: `${bin}:${process.env.PATH}` } }).status === 0;
      return { ...start(args.map(local)), isAlive };
    }),
  );
  const { readinessProbe, ports } = charts.leader.pod.containers[0];
  for (const index of [0, 1]) {
    const { call, send, healthIs } = clientOf(port + 1 + index);
    await healthIs(200);
    expect((await call(readinessProbe.httpGet.path)).status).toBe(200);
    const { body } = await send({ rows: [leaderRow(customers()[0])] }, { authorization: 'Bearer secret' });
    expect(body.predictions[0].score).toBeCloseTo(Number(score), 6);
  }
  expect(pods.map(({ isAlive }) => isAlive())).toEqual([true, true, true, true]);
  pods[0].kill();
  await pods[0].exited;
  expect(pods[0].isAlive()).toBe(false);

  const services = Object.fromEntries(charts.leader.Service.map(({ metadata, spec }) => [metadata.name, spec]));
  expect(charts.leader.job.template.metadata.labels).toMatchObject(services['bank-http'].selector);
  expect(services['bank-http'].ports).toMatchObject([{ targetPort: ports[0].name }]);
  expect(services['bank-1']).toMatchObject({
    selector: { 'apps.kubernetes.io/pod-index': '1' },
    publishNotReadyAddresses: true,
  });
});

test('two job servers, run as rendered, pass their probes and run a job', async () => {
  const [port, tls] = [await freePorts(), await tlsOfBoth()];
  const [leader, follower] = ['leader', 'follower'].map((role) => {
    const policy = { maxJobs: 2, datasets: { rows: { flags: { data: `/data/${role}.csv` }, allow: ['match'] } } };
    const link =
      role === 'leader'
        ? { listen: { port, serviceType: 'LoadBalancer' } }
        : { peer: `127.0.1.1:${port}`, listen: { enabled: false } };
    const chart = render({
      ...SERVER,
      ...link,
      role,
      insecure: false,
      tls: tls[role],
      data: { existingClaim: 'parity' },
      server: { policy },
    });
    const root = mountVolumes(chart);
    const local = (arg) => arg.replace('=/', `=${root}/`).replace('bank-{rank}.bank.ml.svc.cluster.local', '127.0.1.1');
    const { args, livenessProbe } = chart.pod.containers[0];
    start(args.map(local));
    const isAlive = async () => (await start(livenessProbe.exec.command.slice(1).map(local)).exited).code === 0;
    return { chart, isAlive, client: new JobClient(path.join(root, 'volume')) };
  });
  for (const { isAlive } of [leader, follower]) await until(isAlive);
  const { id } = await leader.client.submit({ dataset: 'rows', peerDataset: 'rows', command: ['match'] });
  expect(await leader.client.wait(id)).toMatchObject({ state: 'done' });
  expect(leader.chart.Service[1].spec.selector).toMatchObject({ 'apps.kubernetes.io/pod-index': '0' });
});
