// Serves the page of `--http`. Whatever shows or changes a job needs the token in the Authorization header. There is no
// cookie, so a request that another site has the browser make carries no token.
import { readFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { join } from 'node:path';
import { toFedbridgeError } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { bearerOf } from '../../core/net/http.js';
import { listenOn } from '../../core/net/listen.js';
import { tokensMatch } from '../../core/net/token.js';
import { packagePath } from '../../core/package-path.js';
import { createHttpServer, httpAddress, httpUrl } from '../../jobs/serve/http/server.js';
import type { HttpSettings } from '../../jobs/serve/http/server.js';
import { markup } from '../../observe/report/markup.js';
import { keptSecret } from '../../run/store/secret.js';
import { ACTIONS } from './job-control.js';
import type { JobControl } from './job-control.js';
import { documentOf, jobPage, listPage, reportPage, SIGN_IN } from './page.js';

const HEADERS = {
  'content-security-policy':
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  'cache-control': 'no-store',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
};

type Reply = [status: number, body: string | Buffer, type?: string];

/** Resolves to a function that stops it. */
export async function servePage(
  control: JobControl,
  given: HttpSettings & { dir: string },
  logger: Logger,
): Promise<() => void> {
  const tokenFile = join(given.dir, 'http-token');
  const httpToken = given.httpToken ?? (await keptSecret(tokenFile)).toString().trim();
  const settings = { ...given, httpToken };
  const server = createHttpServer(settings).on('request', (request, response) => {
    void answer(control, httpToken, request)
      .catch((caught: unknown): Reply => {
        const { code, message } = toFedbridgeError(caught);
        return [code === 'INVALID_ARGUMENT' ? 400 : 500, documentOf(markup`<p class="warning">${message}</p>`)];
      })
      .then(([status, body, type = 'text/html']) => {
        const challenge = status === 401 && { 'www-authenticate': 'Bearer' };
        response.writeHead(status, { ...HEADERS, ...challenge, 'content-type': `${type}; charset=utf-8` }).end(body);
      });
  });
  await listenOn(server, httpAddress(settings), '--http');
  logger.info(`The page is at ${httpUrl(settings)}.${given.httpToken ? '' : ` Its token is in ${tokenFile}.`}`);
  return () => server.close().closeAllConnections();
}

async function answer(control: JobControl, token: string, request: IncomingMessage): Promise<Reply> {
  const { method, url = '' } = request;
  const [path] = url.split('?');
  if (path === '/jobs.js') return [200, await readFile(packagePath('web/jobs.js')), 'text/javascript'];
  if (!tokensMatch(token, bearerOf(request))) return [401, documentOf(SIGN_IN)];
  if (isFromAnotherSite(request)) return [403, 'Another site may not use this page.', 'text/plain'];

  const [, id, part, name] = /^\/jobs\/(\w+)(?:\/(\w+)(?:\/([^/]+))?)?$/.exec(path) ?? [];
  const action = ACTIONS.find((known) => known === part);
  if (method === 'POST' && action) return control.act(id, action).then(() => [200, documentOf('')]);
  if (method === 'GET' && path === '/') return [200, documentOf(await listPage(control))];
  if (method === 'GET' && id && !part) return [200, documentOf(await jobPage(control, id))];
  if (method === 'GET' && name) {
    // Only reports are served. The scores, the model and the secret stay on the disk.
    const { dir, files } = await control.show(id);
    const report = files.find((file) => file.endsWith('.html') && encodeURIComponent(file) === name);
    if (report && part === 'reports') return [200, documentOf(reportPage(id, report))];
    if (report && part === 'files') return [200, await readFile(join(dir, report))];
  }
  return [404, documentOf(markup`<p class="warning">There is no such page. <a href="/">See the jobs.</a></p>`)];
}

/** A browser says where a request comes from. Only an old one leaves that to `Origin`, which a proxy's `Host` may not match. */
function isFromAnotherSite({ headers }: IncomingMessage): boolean {
  const site = headers['sec-fetch-site'];
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  return headers.origin !== undefined && headers.origin.replace(/^https?:\/\//, '') !== headers.host;
}
