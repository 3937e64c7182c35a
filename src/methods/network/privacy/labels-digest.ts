import { createHash, hash } from 'node:crypto';
import { invalidArgument } from '../../../core/errors.js';
import { labelKey } from '../../../data/table/labels.js';
import { idsOf } from '../../../data/table/source.js';
import type { Source } from '../../../data/table/source.js';

const shortHash = (text: string): bigint => hash('sha256', text, 'buffer').readBigUInt64LE();

function sorted(pieces: BigUint64Array[]): BigUint64Array {
  const all = new BigUint64Array(pieces.reduce((sum, { length }) => sum + length, 0));
  let at = 0;
  for (const piece of pieces) {
    all.set(piece, at);
    at += piece.length;
  }
  return all.sort();
}

/**
 * A hash of which ids have which labels, over every block. With the secret, it decides the flips.
 *
 * Nothing else counts: not the order of the rows, the features, the file's form, or the rows that the follower has.
 * Otherwise a rerun on the same labels, or a follower that left out a row, would get fresh flips to average.
 */
export async function digestLabels(source: Source): Promise<string> {
  const idHashes: BigUint64Array[] = [];
  const rowHashes: BigUint64Array[] = [];
  for (const blockId of source.blockIds) {
    const table = await source.read(blockId);
    const { labels } = table;
    if (!labels || table.rowCount === 0) continue;
    const ids = idsOf(table);
    const keys = labels.texts.map((text, code) => JSON.stringify(labelKey(text, labels.numbers[code])));
    const [ofIds, ofRows] = [new BigUint64Array(table.rowCount), new BigUint64Array(table.rowCount)];
    let labelledCount = 0;
    labels.codes.forEach((code, row) => {
      ofIds[row] = shortHash(ids.at(row));
      if (code >= 0) ofRows[labelledCount++] = shortHash(keys[code] + ids.at(row));
    });
    idHashes.push(ofIds);
    rowHashes.push(ofRows.subarray(0, labelledCount));
  }
  // Rows with one id would flip together, which would show the follower whether their labels are equal.
  if (sorted(idHashes).some((idHash, at, all) => idHash === all[at - 1])) {
    throw invalidArgument(
      `--label-epsilon flips each label by its id, and ${source.path} repeats an id. Give each row an id of its own.`,
    );
  }
  return createHash('sha256').update(sorted(rowHashes)).digest('hex');
}
