export type Shape = readonly number[];

export function range(length: number): number[] {
  return Array.from({ length }, (_, index) => index);
}

export function filled(length: number, value: number): number[] {
  return new Array<number>(length).fill(value);
}

/** ONNX counts a negative axis or index from the end. */
export function fromStart(position: number, size: number): number {
  return position < 0 ? position + size : position;
}

export function sameShape(a: Shape, b: Shape): boolean {
  return a.length === b.length && a.every((size, axis) => size === b[axis]);
}

/** The positions that Slice keeps along an axis. */
export function slicePositions(size: number, start: number, end: number, step: number): number[] {
  const clamp = (position: number, low: number, high: number): number =>
    Math.min(Math.max(fromStart(position, size), low), high);
  const first = clamp(start, 0, step > 0 ? size : size - 1);
  // ONNX Runtime reads the largest int32 or int64 as "no end", even when it steps backwards.
  const isEndless = end === 2 ** 31 - 1 || end >= 2 ** 63;
  const stop = step > 0 ? clamp(end, 0, size) : isEndless ? -1 : clamp(end, -1, size - 1);
  return range(Math.max(0, Math.ceil((stop - first) / step))).map((index) => first + index * step);
}
