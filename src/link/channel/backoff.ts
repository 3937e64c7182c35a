const FIRST_RETRY_MS = 10;

/** Short enough that data flows again within 0.3 s of a path returning. */
export const LONGEST_RETRY_MS = 200;

export function retryDelayMs(failuresInARow: number): number {
  return Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS * 2 ** (failuresInARow - 1));
}
