import * as z from 'zod';
import { createServer } from 'node:http';
import type { IncomingMessage, Server } from 'node:http';
import { invalidArgument } from '../../core/errors.js';
import { tokensMatch } from '../../core/net/token.js';
import { isLoopback, parseAddress } from '../../core/net/address.js';
import type { Address } from '../../core/net/address.js';
import { bearerOf, readBody } from '../../core/net/http.js';
import { parseJson } from '../../core/text.js';
import { listenOn } from '../../core/net/listen.js';
import type { Stats } from '../../core/stats.js';
import { escapeControls } from '../../core/text.js';
import type { RequestQueue } from './request-queue.js';

const DEFAULT_PORT = '8080';
const MAX_BODY_BYTES = 2 ** 17;
const MAX_IDS_PER_REQUEST = 1000;
const MAX_CONNECTIONS = 2048;
const REQUEST_TIMEOUT_MS = 10_000;

const REQUEST = z.object({ ids: z.array(z.union([z.string(), z.array(z.string())])) });

type Reply = [status: number, body: object, headers?: Record<string, string>];

const refusal = (status: number, error: string, headers?: Record<string, string>): Reply => [
  status,
  { error },
  headers,
];

const REFUSALS = {
  away: refusal(503, 'The follower is away. Try again shortly.', { 'retry-after': '1' }),
  busy: refusal(429, 'Too many requests are waiting. Try again shortly.', { 'retry-after': '1' }),
  'over-limit': refusal(429, "The follower's limit of ids a minute has been reached.", { 'retry-after': '10' }),
};

export function httpAddress(http = DEFAULT_PORT, token: string | undefined): Address {
  const address = parseAddress(http, '--http', '127.0.0.1');
  if (isLoopback(address.host) || token) return address;
  throw invalidArgument(
    `--http ${http} is open to other machines, so it needs a bearer token: --http-token-file or FEDBRIDGE_HTTP_TOKEN.`,
  );
}

export async function serveHttp(
  address: Address,
  token: string | undefined,
  queue: RequestQueue,
  stats: Stats,
): Promise<Server> {
  const timeouts = {
    requestTimeout: REQUEST_TIMEOUT_MS,
    headersTimeout: REQUEST_TIMEOUT_MS,
    connectionsCheckingInterval: 1000,
  };
  const server = createServer({ ...timeouts, noDelay: true }, (request, response) => {
    const sinceMs = performance.now();
    const path = request.url?.split('?')[0];
    const reply = ([status, body, headers]: Reply): void => {
      response
        .writeHead(status, { 'content-type': 'application/json', ...headers })
        .end(`${escapeControls(JSON.stringify(body))}\n`);
      if (path === '/healthz') return;
      stats.record('serve.requests', 1, String(status));
      stats.record('serve.latency', performance.now() - sinceMs);
    };
    route(request, path, token, queue).then(reply, () => response.destroy());
  });
  server.maxConnections = MAX_CONNECTIONS;
  await listenOn(server, address, '--http');
  return server;
}

async function route(
  request: IncomingMessage,
  path: string | undefined,
  token: string | undefined,
  queue: RequestQueue,
): Promise<Reply> {
  if (path === '/healthz') return queue.isAvailable ? [200, { status: 'ok' }] : REFUSALS.away;
  if (path !== '/v1/predict') return refusal(404, 'There is only POST /v1/predict and GET /healthz.');
  if (request.method !== 'POST') return refusal(405, 'Use POST.', { allow: 'POST' });
  if (token && !tokensMatch(token, bearerOf(request))) {
    return refusal(401, 'Send the token as "Authorization: Bearer TOKEN".', { 'www-authenticate': 'Bearer' });
  }
  const body = await readBody(request, MAX_BODY_BYTES);
  if (!body) return refusal(413, `The body is over ${MAX_BODY_BYTES} bytes.`);
  const ids = REQUEST.safeParse(parseJson(body)).data?.ids;
  const { idColumns } = queue;
  const hasOneColumn = idColumns.length === 1;
  if (!ids?.every((id) => (typeof id === 'string' ? hasOneColumn : !hasOneColumn && id.length === idColumns.length))) {
    const example = JSON.stringify({ ids: hasOneColumn ? ['a', 'b'] : [idColumns] });
    return refusal(400, `The body must be JSON such as ${example}, with each id as text.`);
  }
  if (ids.length > MAX_IDS_PER_REQUEST) return refusal(413, `A request may hold at most ${MAX_IDS_PER_REQUEST} ids.`);
  const answer = await queue.submit(ids);
  return Array.isArray(answer) ? [200, { predictions: answer }] : REFUSALS[answer];
}
