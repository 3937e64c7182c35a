/** A ristretto255 point, encoded. */
export const POINT_BYTES = 32;
/** A tag is the hash of a point under both keys. The chance of any false match is under 2^-79 for the longest lists. */
export const TAG_BYTES = 16;
/** The longest list of either party. */
export const MAX_CURVE_IDS = 20_000_000;
