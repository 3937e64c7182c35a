// What the curve pool and its worker threads say to each other.

/** A ristretto255 point, encoded. */
export const POINT_BYTES = 32;
/** A point under both keys, hashed. At 128 bits, the chance of any false match is under 2^-79 for the longest lists. */
export const TAG_BYTES = 16;

export interface CurveWorkerData {
  /** 64 random bytes, which every thread of a pool reduces to the same secret scalar. */
  keySeed: Uint8Array;
}

export type CurveTask =
  /** Answered by each id's point under our key. */
  | { kind: 'blind'; ids: string[] }
  /** Answered by the tag of each of the peer's points under our key too. */
  | { kind: 'tag'; points: Uint8Array }
  /** Answered by the ids' indices in byte order, as the bytes of an Int32Array. */
  | { kind: 'sort'; ids: string[] };

/** `null` means that a point was not in the group, or was its identity. */
export type CurveAnswer = Uint8Array | null;
