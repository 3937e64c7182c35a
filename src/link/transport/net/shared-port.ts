// One port for a job server and all its jobs. A caller names its job in its first bytes, and then waits for an answer.
// The server passes the socket on to that job's process, which checks the certificate and the token as if it had
// accepted the connection itself. So a job's traffic never passes through the server.
import { once } from 'node:events';
import { createServer } from 'node:net';
import type { Socket } from 'node:net';
import type { Cancel } from '../../../core/clock.js';
import type { Address } from '../../../core/net/address.js';
import { listenOn } from '../../../core/net/listen.js';
import { flagOf } from '../../../core/text.js';

export const TLS_HANDSHAKE_BYTE = 0x16;
/** Its last two bytes give the length of the rest of the record. */
const TLS_HEADER_BYTES = 5;
const JOB_LABEL = /fedbridge-job\/([0-9a-f]{12})/;
const MAX_OPENING_CALLERS = 64;
const OPENING_TIMEOUT_MS = 10_000;

/** Gives each new connection to `take`, until it is cancelled. It stands in for a listening socket. */
export type ConnectionSource = (take: (socket: Socket) => void) => Cancel;

/** Over TLS it is offered as a protocol, by ALPN. In clear text it is a line before HTTP/2. */
export const jobLabel = (jobId: string): string => `fedbridge-job/${jobId}`;

const JOB_LINE_BYTES = jobLabel('0'.repeat(12)).length + 1;

/** The caller's part in clear text. Resolves to false if the other end hangs up, as it does when the job is not there. */
export async function askForJob(socket: Socket, jobId: string): Promise<boolean> {
  socket.write(`${jobLabel(jobId)}\n`);
  await once(socket, 'readable');
  return socket.read(1) !== null;
}

/** The job's part, on a socket whose `opening` bytes the server has read. */
export function answerForJob(socket: Socket, opening: Buffer): void {
  if (opening[0] === TLS_HANDSHAKE_BYTE) socket.unshift(opening);
  else socket.write('\n');
}

/** The connections that go to one link after another. Between two links they are dropped, and the peer dials again. */
export class ConnectionRelay {
  private take?: (socket: Socket) => void;

  readonly source: ConnectionSource = (take) => {
    this.take = take;
    return () => {
      if (this.take === take) this.take = undefined;
    };
  };

  pass(socket: Socket): void {
    if (this.take) this.take(socket);
    else socket.destroy();
  }
}

export class SharedPort {
  /** The connections that name no job. They are for the link between the servers. */
  readonly own = new ConnectionRelay();
  private readonly server = createServer({ noDelay: true }, (socket) => this.readOpening(socket));
  /** The callers whose first bytes are still to come, oldest first. */
  private readonly opening = new Set<Socket>();

  constructor(private readonly passToJob: (jobId: string, socket: Socket, opening: Buffer) => void) {}

  async open(address: Address): Promise<void> {
    await listenOn(this.server, address, flagOf('listen'));
    this.server.on('error', () => {}); // Failing to accept one caller must not end the server.
  }

  close(): void {
    this.server.close();
    for (const socket of this.opening) socket.destroy();
  }

  private readOpening(socket: Socket): void {
    const [oldest] = this.opening;
    if (this.opening.size >= MAX_OPENING_CALLERS && this.opening.delete(oldest)) oldest.destroy();
    this.opening.add(socket);
    const expiry = setTimeout(() => socket.destroy(), OPENING_TIMEOUT_MS);
    let bytes = Buffer.alloc(0);
    const leave = (): void => {
      clearTimeout(expiry);
      this.opening.delete(socket);
      socket.off('readable', read);
    };
    const read = (): void => {
      bytes = Buffer.concat([bytes, (socket.read() as Buffer | null) ?? Buffer.alloc(0)]);
      if (bytes.length < openingLength(bytes)) return;
      leave();
      const jobId = JOB_LABEL.exec(bytes.toString('latin1'))?.[1];
      if (jobId) return this.passToJob(jobId, socket, bytes);
      socket.unshift(bytes);
      this.own.pass(socket);
    };
    socket.on('error', () => {}).once('close', leave);
    socket.on('readable', read);
  }
}

/** How many bytes must be read to see a label, as far as these first ones show. */
function openingLength(bytes: Buffer): number {
  if (bytes[0] !== TLS_HANDSHAKE_BYTE) return bytes[0] === jobLabel('').charCodeAt(0) ? JOB_LINE_BYTES : 1;
  return TLS_HEADER_BYTES + (bytes.length < TLS_HEADER_BYTES ? 0 : bytes.readUInt16BE(3));
}
