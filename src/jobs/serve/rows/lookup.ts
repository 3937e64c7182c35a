// The follower's rows from its own service: it is sent {"ids":[...]} and answers {"rows":[...]}.
import http from 'node:http';
import https from 'node:https';
import { invalidArgument, messageOf, systemCodeOf } from '../../../core/errors.js';
import { readBody } from '../../../core/net/http.js';
import type { Stats } from '../../../core/stats.js';
import { formatBytes, formatDuration, quoted } from '../../../core/text.js';
import { splitColumns } from '../../../data/ids/id-format.js';
import { dataError } from '../../../data/read/faults.js';
import { parseJsonExactly } from '../../../data/read/formats/json/objects.js';
import { markFound } from './feature-source.js';
import type { FeatureSource, FoundRows } from './feature-source.js';
import type { JsonRows } from './json-rows.js';

const DEFAULT_TIMEOUT_MS = 2000;
const MAX_TIMEOUT_MS = 60_000;
/** A reply may take the first for each id, but has the second at least and the third at most. */
const REPLY_BYTES = { perId: 2 ** 16, least: 2 ** 20, most: 2 ** 25 };

export interface LookupSettings {
  url: URL;
  token?: string;
  timeoutMs?: number;
  stats: Stats;
}

class LookupFailure extends Error {
  constructor(
    readonly outcome: 'failed' | 'timeout',
    message: string,
  ) {
    super(`The service at --lookup-url ${message}.`);
  }
}

/** The message leaves out the text, which may hold a password. */
export function lookupUrlOf(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol === 'http:' || url?.protocol === 'https:') return url;
  throw invalidArgument('--lookup-url must start with http:// or https://, as in http://localhost:8000/features.');
}

export class LookupService implements FeatureSource {
  readonly timeoutMs: number;
  private readonly client: typeof http | typeof https;
  private readonly agent: http.Agent;

  constructor(
    private readonly settings: LookupSettings,
    private readonly json: JsonRows,
  ) {
    this.timeoutMs = settings.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    if (this.timeoutMs > MAX_TIMEOUT_MS)
      throw invalidArgument(`--lookup-timeout may be at most ${formatDuration(MAX_TIMEOUT_MS)}.`);
    this.client = settings.url.protocol === 'https:' ? https : http;
    this.agent = new this.client.Agent({ keepAlive: true, noDelay: true });
  }

  async lookup(keys: readonly string[]): Promise<FoundRows> {
    const { stats } = this.settings;
    const sinceMs = performance.now();
    try {
      const reply = await this.ask([...new Set(keys)]).finally(() =>
        stats.record('serve.lookup_latency', performance.now() - sinceMs),
      );
      const rows = this.rowsFor(keys, reply);
      const features = await this.json.read(rows.filter((row) => row !== undefined));
      stats.record('serve.lookups', 1, 'ok');
      return { found: markFound(rows), features };
    } catch (caught) {
      stats.record('serve.lookups', 1, caught instanceof LookupFailure ? caught.outcome : 'faulty');
      throw caught;
    }
  }

  close(): void {
    this.agent.destroy();
  }

  private ask(keys: string[]): Promise<Buffer> {
    const columnCount = this.json.ids.columns.length;
    const body = JSON.stringify({ ids: columnCount === 1 ? keys : keys.map((key) => splitColumns(key, columnCount)) });
    const maxBytes = Math.min(REPLY_BYTES.most, Math.max(REPLY_BYTES.least, REPLY_BYTES.perId * keys.length));
    const { url, token } = this.settings;
    const headers = { 'content-type': 'application/json', ...(token && { authorization: `Bearer ${token}` }) };
    let request: http.ClientRequest;
    let timer: NodeJS.Timeout;
    return new Promise<Buffer>((resolve, reject) => {
      let isOver = false;
      const fail = (message: string, outcome: LookupFailure['outcome'] = 'failed'): void => {
        isOver = true;
        reject(new LookupFailure(outcome, message));
        request.destroy();
      };
      const onResponse = (response: http.IncomingMessage): void => {
        if (response.statusCode !== 200) return fail(`answered with status ${response.statusCode}`);
        readBody(response, maxBytes).then(
          (reply) => (reply ? resolve(reply) : fail(`sent more than ${formatBytes(maxBytes)}`)),
          (caught: unknown) => fail(`broke off its reply (${messageOf(caught)})`),
        );
      };
      const send = (): void => {
        request = this.client.request(url, { method: 'POST', headers, agent: this.agent }, onResponse);
        request.on('error', (error) => {
          if (isOver) return;
          // The service may close an idle connection just as we use it again.
          if (request.reusedSocket && systemCodeOf(error) === 'ECONNRESET') send();
          else fail(`could not be reached (${messageOf(error) || systemCodeOf(error)})`);
        });
        request.end(body);
      };
      send();
      const late = `took over ${formatDuration(this.timeoutMs)} (--lookup-timeout)`;
      timer = setTimeout(() => fail(late, 'timeout'), this.timeoutMs);
    }).finally(() => clearTimeout(timer));
  }

  /** A row that answers no id, or one id twice, is a fault: taking the id for unknown would hide a wrong service. */
  private rowsFor(keys: readonly string[], reply: Buffer): unknown[] {
    const rows = rowsIn(reply);
    const rowOf = new Map<string, unknown>(keys.map((key) => [key, undefined]));
    this.json.idsOf(rows).forEach(({ key }, at) => {
      const fault = !rowOf.has(key) ? 'which was not asked for' : rowOf.get(key) !== undefined && 'twice';
      if (fault) throw dataError(`The service at --lookup-url gave the id ${quoted(key)}, ${fault}.`);
      rowOf.set(key, rows[at]);
    });
    return keys.map((key) => rowOf.get(key));
  }
}

function rowsIn(reply: Buffer): unknown[] {
  try {
    const { rows } = parseJsonExactly(new TextDecoder().decode(reply)) as { rows: unknown };
    if (Array.isArray(rows)) return rows;
  } catch {
    // The error below says what was expected.
  }
  throw dataError('The service at --lookup-url must answer with JSON such as {"rows":[{"id":"a","spend":12}]}.');
}
