// Both parties as processes, with the follower's rows in PostgreSQL behind the example lookup service.
// Needs Debian's postgresql.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { clientOf, leaderRow } from '../jobs/serve/support.js';
import { QUICK, predictBoth, trainBoth } from '../jobs/support.js';
import { commandPair, start, until } from '../support/cli.js';
import { freePorts } from '../support/ports.js';
import { scratchFile } from '../support/scratch.js';
import { customers, writeTables } from '../support/tables.js';

const DEBIAN_DIRECTORY = '/usr/lib/postgresql';
/** PostgreSQL refuses to run as root, so root runs it as nobody. */
const OWNER = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
const COLUMNS = ['id', 'spending', 'subscription', 'joined', 'active'];

function program(name) {
  const version = fs.existsSync(DEBIAN_DIRECTORY) && fs.readdirSync(DEBIAN_DIRECTORY).at(-1);
  return version ? path.join(DEBIAN_DIRECTORY, version, 'bin', name) : name;
}

/** A new database, which listens only on a socket in its own directory. */
async function startDatabase() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'fedbridge-postgres-'));
  if (OWNER.uid) fs.chownSync(dir, OWNER.uid, OWNER.gid);
  const settings = { ...OWNER, cwd: dir };
  const made = spawnSync(
    program('initdb'),
    ['-D', dir, '-U', 'shop', '-A', 'trust', '-E', 'UTF8', '--no-locale', '-N'],
    settings,
  );
  expect(made.status, String(made.error ?? made.stderr)).toBe(0);
  let server;
  const database = {
    env: { PGHOST: dir, PGUSER: 'shop', PGDATABASE: 'postgres', PGPORT: '5432' },
    async connect() {
      const client = new pg.Client({ host: dir, port: 5432, user: 'shop', database: 'postgres' }).on('error', () => {});
      return client.connect().then(
        () => client,
        () => undefined,
      );
    },
    start() {
      server = spawn(program('postgres'), ['-D', dir, '-k', dir, '-h', '', '-p', '5432', '-F'], {
        ...settings,
        stdio: 'ignore',
      });
      return until(database.connect);
    },
    stop: () => server.kill('SIGINT') && once(server, 'close'),
  };
  onTestFinished(async () => {
    await database.stop();
    fs.rmSync(dir, { recursive: true });
  });
  return database;
}

const withMoreKinds = (row, at) => ({
  ...row,
  spending: at % 7 === 0 ? '' : row.spending,
  joined: `2024-0${1 + (at % 9)}-1${at % 10}`,
  active: String(at % 3 === 0),
});

test('rows in PostgreSQL score as in a file, and its faults give 503 only while they last', async () => {
  const run = writeTables(customers().map(withMoreKinds), { follower: { columns: COLUMNS } });
  await trainBoth(run, QUICK);
  const today = customers({ count: 40, seed: 1 }).map(withMoreKinds);
  today[1].id = 'o\'brien"}; --';
  const known = today.slice(0, 35);
  const quotedId = (row) => ({ ...row, id: `"${row.id.replaceAll('"', '""')}"` });
  const files = writeTables(today.map(quotedId), { follower: { rows: known.map(quotedId), columns: COLUMNS } });
  const expected = (await predictBoth(run, files)).rows.map(({ score }) =>
    score ? expect.closeTo(Number(score), 6) : null,
  );

  const database = await startDatabase();
  const client = await database.start();
  await client.query(
    'CREATE TABLE "Customers" (id text PRIMARY KEY, spending numeric, subscription text, joined date, active boolean)',
  );
  const insert = (row) =>
    client.query(
      'INSERT INTO "Customers" VALUES ($1, $2, $3, $4, $5)',
      COLUMNS.map((name) => row[name] || null),
    );
  for (const row of known.slice(1)) await insert(row);

  const [port, lookupTokenFile] = [await freePorts(2), scratchFile('a long secret\n', 'token')];
  const env = {
    ...database.env,
    TABLE: 'public.Customers',
    TOKEN_FILE: lookupTokenFile,
    PORT: String(port + 1),
    TZ: 'Asia/Tokyo',
  };
  await start([], { program: packagePath('deploy/lookup-service/server.js'), env }).says(/Answering/);
  const lookupUrl = `http://127.0.0.1:${port + 1}/`;
  expect((await fetch(lookupUrl, { method: 'POST', body: '{"ids":[]}' })).status).toBe(401);
  const pair = await commandPair({
    command: 'serve',
    leader: { from: run.leader.out, http: port },
    follower: { from: run.follower.out, lookupUrl, lookupTokenFile },
  });
  const parties = pair.startBoth();
  const { send, call, healthIs } = clientOf(port);
  const ask = (row) => send({ rows: [leaderRow(row)] });
  const scores = async () => (await Promise.all(today.map(ask))).map(({ body }) => body.predictions?.[0].score);
  await healthIs(200);

  // This applicant's row is written only after the parties have started.
  expect((await ask(today[0])).body.predictions[0].score).toBeNull();
  await insert(today[0]);
  expect(await scores()).toEqual(expected);

  await client.query('BEGIN; LOCK TABLE "Customers"');
  expect((await ask(today[0])).status).toBe(503);
  await client.query('ROLLBACK');
  expect((await ask(today[0])).status).toBe(200);

  await database.stop();
  expect([(await ask(today[0])).status, (await call('/healthz')).status]).toEqual([503, 200]);
  await database.start();
  expect(await scores()).toEqual(expected);
  expect(parties.leader.stderr).not.toMatch(/warn|error|lookup/i);
});
