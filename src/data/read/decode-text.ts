import { isAscii, isUtf8 } from 'node:buffer';
import type { ByteFile } from './bytes.js';
import { dataError } from './faults.js';

/** Bytes 0x80 to 0x9f. Node 20's TextDecoder reads Windows-1252 as Latin-1, which has control codes here. */
const WINDOWS_1252 = '€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ';

type Encoding = 'UTF-8' | 'UTF-16LE' | 'UTF-16BE' | 'Windows-1252';

/** A file's text, in the encoding that its bytes show. */
export class TextFile {
  /** Undefined while only ASCII has been seen. */
  encoding: Encoding | undefined;

  constructor(private readonly file: ByteFile) {
    this.encoding = encodingOfHead(file.head);
  }

  async *chunks(): AsyncIterable<string> {
    const { encoding } = this;
    const isWide = encoding === 'UTF-16LE' || encoding === 'UTF-16BE';
    yield* isWide ? this.wideChunks(encoding) : this.narrowChunks();
  }

  private async *wideChunks(encoding: Encoding): AsyncIterable<string> {
    const decoder = new TextDecoder(encoding);
    for await (const bytes of this.file.chunks()) yield decoder.decode(bytes, { stream: true });
    if (decoder.decode() !== '') throw dataError(`${this.file.path} ends in the middle of a character. Copy it again.`);
  }

  private async *narrowChunks(): AsyncIterable<string> {
    let held: Buffer = Buffer.alloc(0);
    let offset = 0;
    for await (const chunk of this.file.chunks()) {
      const bytes = held.length > 0 ? Buffer.concat([held, chunk]) : chunk;
      const end = lastCharacterStart(bytes);
      held = bytes.subarray(end);
      yield this.decode(bytes.subarray(0, end)) ?? (await this.refuseMixed(offset + firstOddByte(bytes)));
      offset += end;
    }
    yield this.decode(held) ?? (await this.refuseMixed(offset));
  }

  private decode(bytes: Buffer): string | undefined {
    if (isAscii(bytes)) return bytes.toString('latin1');
    this.encoding ??= isMostlyUtf8(bytes) ? 'UTF-8' : 'Windows-1252';
    if (this.encoding === 'UTF-8') return isUtf8(bytes) ? bytes.toString().replaceAll('\ufeff', '') : undefined;
    if (isUtf8(bytes)) return undefined;
    return bytes.toString('latin1').replace(/[\x80-\x9f]/g, (code) => WINDOWS_1252[code.charCodeAt(0) - 0x80]);
  }

  private async refuseMixed(offset: number): Promise<never> {
    let line = 1;
    for await (const chunk of this.file.chunks()) {
      for (const byte of chunk.subarray(0, offset)) if (byte === 0x0a) line++;
      if ((offset -= chunk.length) <= 0) break;
    }
    throw dataError(
      `${this.file.path}, line ${line}: the file mixes UTF-8 with another encoding. Save it all as UTF-8.`,
    );
  }
}

function encodingOfHead(head: Buffer): Encoding | undefined {
  const start = head.subarray(0, 3).toString('hex');
  if (start === 'efbbbf') return 'UTF-8';
  if (start.startsWith('fffe')) return 'UTF-16LE';
  if (start.startsWith('feff')) return 'UTF-16BE';
  // With no byte-order mark, UTF-16 shows in the zero half of each digit and separator.
  const sample = head.subarray(0, 1024);
  const zeros = [0, 0];
  sample.forEach((byte, i) => (zeros[i % 2] += Number(byte === 0)));
  if (Math.abs(zeros[0] - zeros[1]) <= sample.length / 5) return undefined;
  return zeros[1] > zeros[0] ? 'UTF-16LE' : 'UTF-16BE';
}

/** Where a UTF-8 sequence that may go on in the next chunk starts, or else the end. */
function lastCharacterStart(bytes: Buffer): number {
  for (let i = bytes.length - 1; i >= Math.max(0, bytes.length - 3) && bytes[i] >= 0x80; i--) {
    if (bytes[i] >= 0xc0) return i;
  }
  return bytes.length;
}

function isMostlyUtf8(bytes: Buffer): boolean {
  if (isUtf8(bytes)) return true;
  const characters = bytes.toString().match(/\P{ASCII}/gu) ?? [];
  return characters.filter((character) => character === '\ufffd').length * 2 <= characters.length;
}

/** The first byte that is not UTF-8, or failing that the first that is not ASCII. */
function firstOddByte(bytes: Buffer): number {
  const text = bytes.toString();
  return Buffer.byteLength(text.split(text.includes('\ufffd') ? '\ufffd' : /\P{ASCII}/u, 1)[0]);
}
