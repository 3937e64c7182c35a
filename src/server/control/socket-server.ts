// What `fedbridge jobs` and the library's client ask of a server. It is HTTP, on a socket that only the owner can reach.
import { rm } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { invalidArgument, toFedbridgeError } from '../../core/errors.js';
import { readBody } from '../../core/net/http.js';
import { listenLocally } from '../../core/net/local-socket.js';
import { parseJson } from '../../core/text.js';
import { jobSocketOf } from '../client/socket.js';
import type { JobInfo } from '../records/job-info.js';
import { ACTIONS } from './job-control.js';
import type { JobControl } from './job-control.js';

const MAX_SUBMISSION_BYTES = 2 ** 16;
/** A listener that is this far behind is dropped. It connects again, and is told where the jobs stand. */
const MAX_UNREAD_BYTES = 2 ** 25;

/** Call it only while holding the server's directory. Resolves to a function that stops it. */
export async function serveOwner(control: JobControl, dir: string): Promise<() => Promise<void>> {
  const server = createServer((request, response) => answer(control, request, response));
  await rm(jobSocketOf(dir), { force: true });
  const listener = await listenLocally(jobSocketOf(dir), (socket) => server.emit('connection', socket));
  return () => listener.close();
}

function answer(control: JobControl, request: IncomingMessage, response: ServerResponse): void {
  const { pathname, searchParams } = new URL(request.url ?? '', 'http://localhost');
  if (pathname === '/changes') return streamChanges(control, response);
  route(control, request, pathname, searchParams).then(
    (result) => response.end(JSON.stringify(result)),
    (caught: unknown) => {
      const { code, message } = toFedbridgeError(caught);
      response.writeHead(400).end(JSON.stringify({ code, message }));
    },
  );
}

async function route(
  control: JobControl,
  request: IncomingMessage,
  path: string,
  query: URLSearchParams,
): Promise<unknown> {
  const id = query.get('job') ?? '';
  const action = ACTIONS.find((name) => path === `/${name}`);
  if (action) return control.act(id, action);
  if (path === '/list') return control.list();
  if (path === '/show') return control.show(id);
  if (path === '/log') return control.log(id, Math.trunc(Number(query.get('from'))) || 0);
  if (path === '/submit') return control.submit(parseJson((await readBody(request, MAX_SUBMISSION_BYTES)) ?? ''));
  throw invalidArgument('The running server is of an earlier release, and cannot do that. Restart it.');
}

/** Lines of JSON, each a list of jobs: first all of them, and then each one whose state changes. */
function streamChanges(control: JobControl, response: ServerResponse): void {
  const write = (jobs: JobInfo[]): void => {
    if (response.writableLength > MAX_UNREAD_BYTES) response.destroy();
    else response.write(`${JSON.stringify(jobs)}\n`);
  };
  write(control.list());
  response.once(
    'close',
    control.store.onStateChange((job) => write([control.infoOf(job)])),
  );
}
