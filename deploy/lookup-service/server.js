// An example service for `fedbridge serve --lookup-url`. It answers {"ids":["a"]} with the rows of one table or view.
//
//   TABLE        the table or view, perhaps as SCHEMA.NAME. Its columns are named as in training
//   ID_COLUMN    its column of ids, which is text and should have an index. Default: id
//   TOKEN_FILE   a file with the bearer token that callers must send
//   HOST, PORT   where to listen. Default: 127.0.0.1 and 8000
//
// PGHOST, PGDATABASE, PGUSER and the other variables of PostgreSQL's clients say where the database is.
import { hash, timingSafeEqual } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import pg from 'pg';

const MAX_BODY_BYTES = 2 ** 22;
/** Under the 2 s for which the follower waits by default. */
const TIMEOUT_MS = 1500;

const { TABLE, ID_COLUMN = 'id', TOKEN_FILE, HOST = '127.0.0.1', PORT = '8000' } = process.env;
if (!TABLE || !TOKEN_FILE) {
  console.error('Set TABLE and TOKEN_FILE. The head of this file describes them.');
  process.exit(2);
}

const digestOf = (text) => hash('sha256', text, 'buffer');
const authorization = digestOf(`Bearer ${readFileSync(TOKEN_FILE, 'utf8').trim()}`);

// PostgreSQL writes the JSON itself, so long numbers keep their digits and dates their day.
const table = TABLE.split('.').map(pg.escapeIdentifier).join('.');
const query = `SELECT coalesce(json_agg(found.*), '[]')::text AS rows FROM ${table} found
  WHERE found.${pg.escapeIdentifier(ID_COLUMN)} = ANY($1::text[])`;

const pool = new pg.Pool({ connectionTimeoutMillis: TIMEOUT_MS, statement_timeout: TIMEOUT_MS });
pool.on('error', (error) => console.error(`Lost an idle connection: ${error.message}`));

async function replyTo(request) {
  if (!timingSafeEqual(digestOf(request.headers.authorization ?? ''), authorization)) return [401];
  if (request.method !== 'POST') return [405];
  if (!(Number(request.headers['content-length']) <= MAX_BODY_BYTES)) return [413];
  const ids = (await json(request).catch(() => undefined))?.ids;
  if (!Array.isArray(ids) || ids.some((id) => typeof id !== 'string')) return [400];
  // PostgreSQL refuses a NUL in text, so no row has such an id.
  const { rows } = await pool.query(query, [ids.filter((id) => !id.includes('\0'))]);
  return [200, `{"rows":${rows[0].rows}}`];
}

createServer(async (request, response) => {
  const [status, body] = await replyTo(request).catch((error) => {
    console.error(`The query failed: ${error.message}`);
    return [503];
  });
  response.writeHead(status, { 'content-type': 'application/json' }).end(body);
}).listen(Number(PORT), HOST, () => console.error(`Answering lookups on ${HOST}:${PORT}.`));
