import type { IncomingMessage } from 'node:http';
import { bearerOf, readBody } from '../../../core/net/http.js';
import { tokensMatch } from '../../../core/net/token.js';
import { quoted } from '../../../core/text.js';
import { parseJsonExactly } from '../../../data/read/formats/json/objects.js';
import type { RequestQueue } from '../requests/request-queue.js';
import type { Refusal, Request } from '../requests/request.js';
import type { HeldRuns } from '../runs/held-runs.js';
import { MAX_BODY_BYTES, MAX_REASONS, MAX_ROWS_PER_REQUEST, REQUEST, openApiDocument } from './openapi.js';

type Headers = Record<string, string>;
export type Reply = [status: number, body: object, headers?: Headers];
export type Routes = (request: IncomingMessage, path: string, isDraining: boolean) => Promise<Reply>;

const SOON = { 'retry-after': '1' };
const REFUSALS: Record<Refusal, [status: number, error: string, headers?: Headers]> = {
  away: [503, 'The follower is away. Try again shortly.', SOON],
  busy: [429, 'Too many requests are waiting. Try again shortly.', SOON],
  'over-limit': [429, "The follower's limit of ids a minute has been reached.", { 'retry-after': '10' }],
  'follower-failed': [503, 'The follower could not look up these ids. Its log says why.', SOON],
  'model-failed': [500, "The model failed on these rows. The leader's log says why."],
};
const EXPECTED_BODY =
  'The body must be JSON such as {"ids":["a","b"]}, with each id as text, or {"rows":[{"id":"a","income":5000}]}.';

export function routesOf(queue: RequestQueue, runs: HeldRuns, token: string | undefined): Routes {
  const refusal = (status: number, error: string, headers?: Headers): Reply => [
    status,
    { error, ...runs.names },
    headers,
  ];
  let document: object | undefined;

  async function predict(message: IncomingMessage): Promise<Reply> {
    if (message.method !== 'POST') return refusal(405, 'Use POST.', { allow: 'POST' });
    if (token && !tokensMatch(token, bearerOf(message)))
      return refusal(401, 'Send the token as "Authorization: Bearer TOKEN".', { 'www-authenticate': 'Bearer' });
    const body = await readBody(message, MAX_BODY_BYTES);
    if (!body) return refusal(413, `The body is over ${MAX_BODY_BYTES} bytes.`);
    const { request, fault, unknownFields } = parseRequest(body);
    if (!request) {
      const unknown = unknownFields.length > 0 ? ` Unknown fields: ${unknownFields.map(quoted).join(', ')}.` : '';
      return refusal(400, fault + unknown);
    }
    if ((request.ids ?? request.rows).length > MAX_ROWS_PER_REQUEST)
      return refusal(413, `A request may hold at most ${MAX_ROWS_PER_REQUEST} ids.`);

    const outcome = await queue.submit(request);
    if (typeof outcome === 'string') return refusal(...REFUSALS[outcome]);
    if ('fault' in outcome) return refusal(400, outcome.fault);
    const unknown = unknownFields.concat(outcome.unknownFields?.map((name) => `rows[].${name}`) ?? []);
    const { runId, predictions } = outcome;
    return [200, { runId, predictions, unknownFields: unknown.length > 0 ? unknown : undefined }];
  }

  function other(path: string, isDraining: boolean): Reply {
    if (path === '/openapi.json') return [200, (document ??= openApiDocument())];
    if (path !== '/healthz') return refusal(404, 'There is only POST /v1/predict, GET /healthz and GET /openapi.json.');
    if (isDraining) return refusal(503, 'The leader is stopping.');
    return queue.isAvailable ? [200, { status: 'ok', ...runs.names }] : refusal(...REFUSALS.away);
  }

  return (message, path, isDraining) =>
    path === '/v1/predict' ? predict(message) : Promise.resolve(other(path, isDraining));
}

function parseRequest(body: Buffer): { request?: Request; fault?: string; unknownFields: string[] } {
  let json: unknown;
  try {
    json = parseJsonExactly(body.toString());
  } catch {
    return { fault: EXPECTED_BODY, unknownFields: [] };
  }
  const isObject = typeof json === 'object' && json !== null && !Array.isArray(json);
  const unknownFields = Object.keys(isObject ? (json as object) : {}).filter(
    (name) => !Object.hasOwn(REQUEST.shape, name),
  );
  const { data, error } = REQUEST.safeParse(json);
  if (error?.issues[0].path[0] === 'reasons')
    return { fault: `"reasons" must be a whole number from 0 to ${MAX_REASONS}.`, unknownFields };
  if (data?.ids && data.rows) return { fault: 'Give either "ids" or "rows", not both.', unknownFields };
  if (!data?.ids && !data?.rows) return { fault: EXPECTED_BODY, unknownFields };
  return { request: data as Request, unknownFields };
}
