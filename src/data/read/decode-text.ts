import { isAscii } from 'node:buffer';
import iconv from 'iconv-lite';
import { invalidArgument } from '../../core/errors.js';
import { flagOf, quoted } from '../../core/text.js';
import type { ByteFile } from './bytes.js';
import { occurrences } from './cells.js';
import { dataError } from './faults.js';
import { MAX_LINE_CHARS } from './limits.js';
import type { EncodingOptions } from './row-source.js';

/** What a decoder gives for bytes that are not valid in its encoding. */
const INVALID = '\ufffd';
const NOT_ASCII = /\P{ASCII}/gu;
const END = Buffer.alloc(0);
const MIN_SAMPLE_LINES = 8;
const BYTE_ORDER_MARKS = { 'UTF-8': 'efbbbf', 'UTF-16LE': 'fffe', 'UTF-16BE': 'feff' };

/** The first lines of a file. */
export interface TextSample {
  text: string;
  isWhole: boolean;
  /** For the whole file. */
  lineEstimate: number;
}

/** A file's text. Unless an encoding is given, it is UTF-16 if its start shows that, or else UTF-8 or Windows-1252. */
export class TextFile {
  /** Undefined while only ASCII has been seen. */
  private encoding: string | undefined;
  /** A user named the encoding, so there is nothing to choose. */
  private isNamed: boolean;

  constructor(
    readonly file: ByteFile,
    private readonly options: EncodingOptions,
  ) {
    const start = file.head.toString('hex', 0, 3);
    const marked = Object.entries(BYTE_ORDER_MARKS).find(([, mark]) => start.startsWith(mark))?.[0];
    const named = options.encoding === undefined ? undefined : checkEncoding(options.encoding);
    this.encoding = marked ?? named ?? unmarkedUtf16(file.head);
    this.isNamed = !marked && named !== undefined && named !== 'UTF-8';
  }

  describe(): string {
    return `${this.encoding ?? 'UTF-8'}${this.file.isGzip ? ', gzip' : ''}`;
  }

  warnings(): string[] {
    if (this.isNamed || this.encoding !== 'Windows-1252') return [];
    const advice = `If it is in another encoding, such as gbk, shift_jis or windows-1251, give ${flagOf('encoding')}.`;
    return [`${this.file.path} is not UTF-8, so it was read as Windows-1252. ${advice}`];
  }

  async sample(): Promise<TextSample> {
    const { held, head, isGzip } = this.file;
    if (held?.length === 1 && !isGzip && !this.encoding && isAscii(head)) {
      const whole = head.toString('latin1');
      return { text: whole, isWhole: true, lineEstimate: lineEndsIn(whole) + 1 };
    }
    let text = '';
    let lineCount = 0;
    for await (const chunk of this.chunks()) {
      if (chunk !== '' && (lineCount >= MIN_SAMPLE_LINES || text.length > MAX_LINE_CHARS)) {
        return { text, isWhole: false, lineEstimate: Math.ceil((this.file.byteEstimate / text.length) * lineCount) };
      }
      text += chunk;
      lineCount += lineEndsIn(chunk);
    }
    return { text, isWhole: true, lineEstimate: lineCount + 1 };
  }

  chunks(): AsyncIterable<string> {
    return !this.isNamed && this.encoding?.startsWith('UTF-16') ? this.wideChunks() : this.narrowChunks();
  }

  private async *wideChunks(): AsyncIterable<string> {
    const decoder = new TextDecoder(this.encoding);
    for await (const bytes of this.file.chunks()) yield decoder.decode(bytes, { stream: true });
    if (decoder.decode() !== '') throw dataError(`${this.file.path} ends in the middle of a character. Copy it again.`);
  }

  private async *narrowChunks(): AsyncIterable<string> {
    let decode = streamDecoder(this.isNamed ? (this.encoding ?? '') : 'utf8');
    let line = 1;
    let earlier: Buffer = END;
    for await (const bytes of withEnd(this.file.chunks())) {
      let text = decode(bytes);
      if (!this.isNamed && (text.length !== bytes.length || !isAscii(bytes))) {
        // The encoding may show only in a character that began in the chunk before.
        const unread = this.encoding ? END : earlier.subarray(earlier.findLastIndex((byte) => byte < 0x80) + 1);
        // A valid file may hold the replacement character itself.
        this.choose(text, !text.includes(INVALID) || Buffer.concat([earlier.subarray(-3), bytes]).includes(text), line);
        if (this.isNamed) text = (decode = streamDecoder(this.encoding ?? ''))(Buffer.concat([unread, bytes]));
        else if (this.encoding === 'Windows-1252') text = decodeWindows1252(Buffer.concat([unread, bytes]));
      }
      if (this.isNamed) this.refuseAny(INVALID, text, line, this.notValid);
      line += occurrences(text, '\n');
      earlier = bytes;
      yield text.replaceAll('\ufeff', '');
    }
  }

  /** The first chunk that is not ASCII settles the encoding, and the later ones must agree. */
  private choose(asUtf8: string, isUtf8: boolean, line: number): void {
    const { encoding: given, fallbackEncoding } = this.options;
    if (!this.encoding) {
      const count = asUtf8.match(NOT_ASCII)?.length;
      if (!count) return;
      const isMostlyUtf8 = isUtf8 || occurrences(asUtf8, INVALID) * 2 <= count;
      this.isNamed = !isUtf8 && fallbackEncoding !== undefined;
      this.encoding = this.isNamed ? fallbackEncoding : isMostlyUtf8 ? 'UTF-8' : 'Windows-1252';
    }
    if (this.isNamed || isUtf8 === (this.encoding === 'UTF-8')) return;
    const mixed = `the file mixes UTF-8 with another encoding. Save it all as UTF-8, or give ${flagOf('encoding')}.`;
    this.refuseAny(isUtf8 ? NOT_ASCII : INVALID, asUtf8, line, given === undefined ? mixed : this.notValid);
  }

  private get notValid(): string {
    return `the text is not valid ${this.encoding}. Give the file's encoding with ${flagOf('encoding')}.`;
  }

  private refuseAny(fault: RegExp | string, text: string, firstLine: number, problem: string): void {
    const at = text.search(fault);
    if (at < 0) return;
    throw dataError(`${this.file.path}, line ${firstLine + occurrences(text.slice(0, at), '\n')}: ${problem}`);
  }
}

/** The name as given, but UTF-8 in one spelling. */
export function checkEncoding(name: string): string {
  if (/^utf[-_]?8([-_]sig)?$/i.test(name)) return 'UTF-8';
  if (!/^(hex|base64)$/i.test(name) && iconv.encodingExists(name)) return name;
  throw invalidArgument(
    `${flagOf('encoding')} ${quoted(name)} is not known. Give a name such as gbk, shift_jis, euc-kr or windows-1251.`,
  );
}

function lineEndsIn(text: string): number {
  return Math.max(occurrences(text, '\n'), occurrences(text, '\r'));
}

function streamDecoder(encoding: string): (bytes: Buffer) => string {
  const decoder = iconv.getDecoder(encoding, { stripBOM: false });
  return (bytes) => (bytes === END ? (decoder.end() ?? '') : decoder.write(bytes));
}

async function* withEnd(chunks: AsyncIterable<Buffer> | Iterable<Buffer>): AsyncIterable<Buffer> {
  yield* chunks;
  yield END;
}

/** The five bytes that Windows-1252 leaves undefined keep their codes, so that texts which differ in them stay apart. */
function decodeWindows1252(bytes: Buffer): string {
  return iconv.decode(bytes, 'windows-1252').replaceAll(INVALID, (_, at: number) => String.fromCharCode(bytes[at]));
}

/** With no byte-order mark, UTF-16 shows in the zero half of each digit and separator. */
function unmarkedUtf16(head: Buffer): string | undefined {
  if (!head.includes(0)) return undefined;
  const sample = head.subarray(0, 1024);
  const zeros = [0, 0];
  sample.forEach((byte, i) => (zeros[i % 2] += Number(byte === 0)));
  if (Math.abs(zeros[0] - zeros[1]) <= sample.length / 5) return undefined;
  return zeros[1] > zeros[0] ? 'UTF-16LE' : 'UTF-16BE';
}
