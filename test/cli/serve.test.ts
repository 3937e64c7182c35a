// What only real processes show of `serve`: signals, `status` and `abort`.
import path from 'node:path';
import { expect, it } from 'vitest';
import { clientOf, pointAt } from '../jobs/serve/support.js';
import { QUICK, sharedRun } from '../jobs/support.js';
import { ROLES, commandPair, readJson, run, until } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { scratch } from '../support/scratch.js';

const RUNS = [sharedRun(QUICK), sharedRun(QUICK)];

it('rolls out at SIGHUP, takes back a follower that was killed after that, and answers status and abort', async () => {
  const [dir, port] = [scratch(), await freePorts(1)];
  const [first, second] = RUNS.map(({ leader }) => readJson(leader.out, 'summary.json').runId);
  const own = (role) => ({ from: path.join(dir, role), data: RUNS[0][role].data });
  for (const role of ROLES) pointAt(own(role).from, RUNS[0][role].out);
  const pair = await commandPair({
    command: 'serve',
    leader: { ...own('leader'), http: port },
    follower: own('follower'),
  });
  const parties = pair.startBoth();
  const { call, healthIs } = clientOf(port);
  const rollOut = (role) => {
    pointAt(own(role).from, RUNS[1][role].out);
    parties[role].kill('SIGHUP');
    return parties[role].says(/Reloaded run/);
  };
  await healthIs(200);
  await rollOut('follower');
  const { stdout } = await run(['status', own('follower').from]);
  expect(stdout).toMatch(new RegExp(`running, serving\nRun +${first}; ${second} waits for the peer`));
  await rollOut('leader');
  await until(async () => (await call('/healthz')).body.runId === second);

  parties.follower.kill('SIGKILL');
  await parties.follower.exited;
  const follower = pair.start('follower');
  await follower.says(/Connected/);
  await healthIs(200);
  follower.kill('SIGTERM');
  expect((await follower.exited).code).toBe(143);
  expect((await run(['abort', own('leader').from])).code).toBe(0);
  expect((await parties.leader.exited).stderr).toMatch(/Aborted by fedbridge abort/);
});
