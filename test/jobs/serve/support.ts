// A pair of `serve` in this process, and a lookup service for its follower.
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import path from 'node:path';
import { json } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { serve } from '../../../src/index.js';
import { ROLES, until } from '../../support/cli.js';
import { pairOptions } from '../../support/pair.js';
import { freePorts } from '../../support/ports.js';
import { merged } from '../../support/tables.js';
import { startJob } from '../support.js';

export const leaderRow = ({ id, tenure, region }) => ({ id, tenure: Number(tenure), region });
export const followerRow = ({ id, spending, subscription }) => ({ id, spending: Number(spending), subscription });

/** Moves a symbolic link in one step, as an operator would. */
export function pointAt(link, target) {
  const next = path.join(path.dirname(link), 'next');
  fs.symlinkSync(target, next);
  fs.renameSync(next, link);
}

/** `intercept(ids, response, request)` may answer in the service's place, and then returns true. */
export async function lookupService(rows, intercept = () => false) {
  const calls = [];
  const server = http.createServer(async (request, response) => {
    const { ids } = await json(request);
    calls.push(ids);
    if (await intercept(ids, response, request)) return;
    response.end(JSON.stringify({ rows: rows.filter(({ id }) => ids.includes(id)) }));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return { calls, url: `http://127.0.0.1:${server.address().port}/features` };
}

/** A client of the leader. Unless `keepsAlive`, it leaves no idle connection for a stopping leader to wait for. */
export function clientOf(port, { keepsAlive = false, client = http, ...settings } = {}) {
  const agent = new client.Agent({ keepAlive: keepsAlive, ...settings });
  onTestFinished(() => agent.destroy());
  async function call(route, { body, ...request } = {}) {
    const sent = client.request({ host: '127.0.0.1', port, path: route, agent, ...request }).end(body);
    const [response] = await once(sent, 'response');
    sent.on('error', () => {});
    return { status: response.statusCode, body: await json(response) };
  }
  const post = (body, headers) => call('/v1/predict', { method: 'POST', body, headers });
  return {
    call,
    post,
    send: (body, headers) => post(JSON.stringify(body), headers),
    healthIs: (status) => until(async () => (await call('/healthz').catch(() => {}))?.status === status),
  };
}

/** `start(role, extra)` starts a party, and resolves to the error with which it ends. */
export async function servingPair(...settings) {
  const port = await freePorts(1);
  const recorded = [];
  const stats = { record: (...measure) => recorded.push(measure) };
  const own = (role) => ({ reloads: new EventTarget(), ...(role === 'leader' && { http: String(port) }) });
  const options = await pairOptions(merged({ stats, leader: own('leader'), follower: own('follower') }, ...settings));
  const logOf = (role) => options[role].logger.lines.join('\n');
  return {
    ...clientOf(port),
    port,
    options,
    logOf,
    start: (role, extra) => startJob(serve, { ...options[role], ...extra }),
    /** Resolves once the party has taken the new files or refused them. */
    async reload(role) {
      const count = () => logOf(role).split(/Reloaded run|Refused to reload/).length;
      const before = count();
      options[role].reloads.dispatchEvent(new Event('reload'));
      await until(() => count() > before);
    },
    measures: (name) => recorded.flatMap(([measured, value, tag]) => (measured === name ? [[value, tag]] : [])),
  };
}

export async function startBoth(...settings) {
  const pair = await servingPair(...settings);
  const endings = Object.fromEntries(ROLES.map((role) => [role, pair.start(role)]));
  await Promise.race([
    pair.healthIs(200),
    ...ROLES.map((role) => endings[role].then((error) => Promise.reject(error))),
  ]);
  return { ...pair, endings };
}
