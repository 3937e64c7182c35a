// Two ways for trees to send fewer bytes: dropping a ciphertext's low bits, and two nodes in one coefficient.
// Dropping 2 bits saves a byte a row at next to no cost, and is in use. Each further byte makes a wrong sum up to 256 times
// likelier, and a wrong sum tells the leader something of its bin. Two nodes in a coefficient are safe only up to 91 rows.
import { randomBytes } from 'node:crypto';
import { workspace } from '../dist/crypto/lwe/kernels.js';
import { CHUNK_ROWS, DEGREE, PRIMES } from '../dist/crypto/lwe/parameters.js';
import { freshSecrets, publicPolynomials } from '../dist/crypto/lwe/samplers.js';
import { encryptChunk, unpack } from '../dist/crypto/lwe/tasks.js';
import { bankData } from './support/datasets.js';
import { binnedRows, MAX_VALUE, simulate } from './support/simulated-trees.js';

/** Of the errors, and of the 2 bits that are dropped already. */
const VARIANCE_AS_SENT = 12;

/** Rounds a real query further, and works out from the moves how often a sum would be off by one. */
function dropBits() {
  const publics = publicPolynomials(randomBytes(32), 1 + CHUNK_ROWS / DEGREE);
  const rows = { pairs: new Int32Array(2 * CHUNK_ROWS), groups: new Uint8Array(CHUNK_ROWS), group: 0, firstRow: 0 };
  unpack(encryptChunk({ publics, batch: freshSecrets(1), secret: 0, ...rows }));
  const lastResidues = workspace().values.words.filter((_, word) => word % 4 === 3 && word < 4 * CHUNK_ROWS);
  console.log('\nThe chance that a sum is off by one, in a bin of 1,600 rows and of a million:');
  for (const bits of [2, 10, 18, 26]) {
    const moveOf = (residue) => residue - 2 ** bits * Math.round(residue / 2 ** bits);
    const variance =
      VARIANCE_AS_SENT + lastResidues.reduce((sum, residue) => sum + moveOf(residue) ** 2, 0) / CHUNK_ROWS;
    // The two dot products with secrets add as much error as 2/3 of a polynomial each.
    const meanError = (rowCount) => Math.sqrt((2 / Math.PI) * variance * (rowCount + (4 / 3) * DEGREE));
    const chances = [1600, 1e6].map(
      (rowCount) => `2^${Math.log2(meanError(rowCount) / PRIMES[2] / PRIMES[3]).toFixed(1)}`,
    );
    console.log(`  ${bits} bits dropped, ${(106 - bits) / 8} bytes a row: ${chances.join(' and ')}`);
  }
}

/** Each of two nodes would get the square root of a prime as its range. */
async function packNodes() {
  const limit = Math.floor(Math.sqrt(PRIMES[1]) / 2);
  const { queries } = await simulate(await binnedRows(bankData().files, 0), 20);
  const overflowing = queries.filter(({ sums }) => sums.some((sum) => Math.abs(sum) > limit));
  console.log(
    `Two nodes in a coefficient leave each sum ±${limit}, which is safe for ${Math.floor(limit / MAX_VALUE)} rows.`,
  );
  console.log(`Of the ${queries.length} queries of 20 rounds, ${overflowing.length} have a sum beyond that.`);
}

export async function run() {
  dropBits();
  await packNodes();
}
