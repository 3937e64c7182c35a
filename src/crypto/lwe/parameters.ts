// The fixed numbers of the scheme, and the limits that follow from them. docs/cryptography.md gives the reasons.
import { publicError } from '../../core/errors.js';
import { formatCount } from '../../core/text.js';

/** The ring is the integer polynomials modulo X^DEGREE + 1 and q. One polynomial carries a block of DEGREE rows. */
export const DEGREE = 4096;
/** q is their product, just under 2^106. The first two carry the message, and the last two make up the scale Δ. */
export const PRIMES = [134_176_769, 134_111_233, 67_084_289, 67_043_329] as const;
/** In memory, a coefficient is its four residues, and a polynomial is this many 32-bit words. */
export const POLYNOMIAL_WORDS = DEGREE * PRIMES.length;
/** On the wire, a coefficient takes 104 bits. */
export const PACKED_BYTES = 13;
export const PACKED_POLYNOMIAL_BYTES = DEGREE * PACKED_BYTES;

/** One byte holds the same coefficient of this many secrets, as digits in base 3. */
export const SECRETS_PER_BYTE = 4;
/** The kernels work on four such bytes at once, so secrets are drawn in batches of 16. */
export const SECRETS_PER_BATCH = 16;
export const SECRET_BATCH_BYTES = (SECRETS_PER_BATCH / SECRETS_PER_BYTE) * DEGREE;

/** A query travels in chunks of this many rows, so that encrypting, sending and summing overlap. */
export const CHUNK_ROWS = 8 * DEGREE;

/** A sum, with its noise, must stay within this on either side of 0. It is just under half of the second prime. */
export const MAX_SUM = 67_000_000;
/** The leader keeps 53 KB for each bin, so 3.5 GB for this many. */
export const MAX_BINS = 65_536;
export const MAX_BINS_PER_FEATURE = 256;
/** The sampler of the follower's noise gives nothing beyond this many deviations. */
export const NOISE_TAIL = 7;

/** The largest size, up to `wanted`, that every value may have without any sum overflowing. Throws if there is none. */
export function largestSafeValue(rowCount: number, wanted: number, relativeNoise: number): number {
  const value = Math.min(wanted, Math.floor(MAX_SUM / (rowCount + NOISE_TAIL * relativeNoise + 1)));
  if (value >= 1) return value;
  throw publicError(
    'LIMIT_EXCEEDED',
    `Sums over ${formatCount(rowCount)} rows could overflow: with their noise they must stay within ${formatCount(MAX_SUM)}.`,
  );
}
