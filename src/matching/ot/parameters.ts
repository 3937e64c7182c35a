// The sizes of the tables. They follow from the two counts alone, which both parties know, and so they reveal nothing
// else. They are part of the protocol. Each of the two ways to fail has a chance of about 2^-42 in a run.

/** The bins that an item may go in: one in each third of the cuckoo table. */
export const BINS_PER_ITEM = 3;

const IDS_PER_BUCKET = 32_768;
const FAILURE_BITS = 42;
/** The fit for cuckoo tables does not hold for fewer items. */
const LEAST_CUCKOO_ITEMS = 4096;
/** Three equal parts, and whole vectors of 128 rows. */
const BIN_MULTIPLE = 384;

export interface Parameters {
  bucketCount: number;
  /** The most ids of each party that a bucket can hold. */
  capacity: { leader: number; follower: number };
  /** The size of each bucket's cuckoo table. */
  binCount: number;
}

/** If each of `count` ids is picked with the chance `rate`, more than this are picked with a chance under 2^-bits. */
export function loadBound(count: number, rate: number, bits = FAILURE_BITS): number {
  // Bernstein's inequality.
  const [mean, log] = [count * rate, bits * Math.LN2];
  return Math.min(count, Math.ceil(mean + log / 3 + Math.sqrt(log ** 2 / 9 + 2 * log * mean)));
}

export function parametersFor(leaderCount: number, followerCount: number): Parameters {
  const bucketCount = Math.max(1, Math.ceil(Math.max(leaderCount, followerCount) / IDS_PER_BUCKET));
  const bits = FAILURE_BITS + Math.log2(bucketCount);
  const capacityFor = (count: number): number => loadBound(count, 1 / bucketCount, bits);
  const capacity = { leader: capacityFor(leaderCount), follower: capacityFor(followerCount) };

  // The fit that the cryptoTools library made to experiments with three hash functions and no stash.
  const items = Math.max(capacity.follower, LEAST_CUCKOO_ITEMS);
  const binsPerItem = (256 + bits + Math.log2(items)) / 240;
  return { bucketCount, capacity, binCount: Math.ceil((binsPerItem * items) / BIN_MULTIPLE) * BIN_MULTIPLE };
}
