import { isAscii } from 'node:buffer';
import iconv from 'iconv-lite';
import type { ByteFile } from './bytes.js';
import { occurrences } from './cells.js';
import { dataError } from './faults.js';

/** What a decoder gives for bytes that are not valid in its encoding. */
const INVALID = '\ufffd';
const NOT_ASCII = /\P{ASCII}/gu;
const END = Buffer.alloc(0);

/** A file's text: UTF-16 if its start shows that, or else UTF-8 or Windows-1252, as its first accents show. */
export class TextFile {
  /** Undefined while only ASCII has been seen. */
  encoding: string | undefined;

  constructor(private readonly file: ByteFile) {
    this.encoding = encodingOfHead(file.head);
  }

  chunks(): AsyncIterable<string> {
    return this.encoding?.startsWith('UTF-16') ? this.wideChunks() : this.narrowChunks();
  }

  private async *wideChunks(): AsyncIterable<string> {
    const decoder = new TextDecoder(this.encoding);
    for await (const bytes of this.file.chunks()) yield decoder.decode(bytes, { stream: true });
    if (decoder.decode() !== '') throw dataError(`${this.file.path} ends in the middle of a character. Copy it again.`);
  }

  private async *narrowChunks(): AsyncIterable<string> {
    const decoder = iconv.getDecoder('utf8', { stripBOM: false });
    let line = 1;
    let earlier: Buffer = END;
    for await (const bytes of withEnd(this.file.chunks())) {
      let text = bytes === END ? (decoder.end() ?? '') : decoder.write(bytes);
      if (text.length !== bytes.length || !isAscii(bytes)) {
        // The encoding may show only in a character that began in the chunk before.
        const unread = this.encoding ? END : earlier.subarray(earlier.findLastIndex((byte) => byte < 0x80) + 1);
        // A valid file may hold the replacement character itself.
        const isUtf8 = !text.includes(INVALID) || Buffer.concat([earlier.subarray(-3), bytes]).includes(text);
        this.encoding ??= encodingOfText(text, isUtf8);
        if (isUtf8 !== (this.encoding === 'UTF-8')) this.refuseMixed(text, isUtf8 ? NOT_ASCII : INVALID, line);
        text =
          this.encoding === 'Windows-1252'
            ? decodeWindows1252(Buffer.concat([unread, bytes]))
            : text.replaceAll('\ufeff', '');
      }
      line += occurrences(text, '\n');
      earlier = bytes;
      yield text;
    }
  }

  private refuseMixed(asUtf8: string, odd: RegExp | string, line: number): void {
    const at = asUtf8.search(odd);
    if (at < 0) return;
    const where = `${this.file.path}, line ${line + occurrences(asUtf8.slice(0, at), '\n')}`;
    throw dataError(`${where}: the file mixes UTF-8 with another encoding. Save it all as UTF-8.`);
  }
}

async function* withEnd(chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
  yield* chunks;
  yield END;
}

/** The five bytes that Windows-1252 leaves undefined keep their codes, so that texts which differ in them stay apart. */
function decodeWindows1252(bytes: Buffer): string {
  return iconv.decode(bytes, 'windows-1252').replaceAll(INVALID, (_, at: number) => String.fromCharCode(bytes[at]));
}

function encodingOfText(asUtf8: string, isUtf8: boolean): string | undefined {
  const count = asUtf8.match(NOT_ASCII)?.length;
  if (!count) return undefined;
  return isUtf8 || occurrences(asUtf8, INVALID) * 2 <= count ? 'UTF-8' : 'Windows-1252';
}

function encodingOfHead(head: Buffer): string | undefined {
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
