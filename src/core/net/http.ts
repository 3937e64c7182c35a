import type { IncomingMessage } from 'node:http';

/** The request's body, or undefined as soon as it is known to be over the limit. The rest is then discarded. */
export function readBody(request: IncomingMessage, maxBytes: number): Promise<Buffer | undefined> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = 0;
    if (Number(request.headers['content-length']) > maxBytes) length = Infinity;
    request.on('data', (chunk: Buffer) => {
      if ((length += chunk.length) <= maxBytes) chunks.push(chunk);
      else resolve(undefined);
    });
    request.once('end', () => resolve(Buffer.concat(chunks))).once('error', reject);
    if (length > maxBytes) resolve(undefined);
  });
}

export function bearerOf({ headers }: IncomingMessage): string {
  return /^Bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1] ?? '';
}
