const MAX_BUCKETS = 400;

export type Point = [x: number, y: number];

interface Bucket {
  sumX: number;
  sumY: number;
  count: number;
}

/** A line of any length in bounded memory: whenever it fills up, neighbouring points are averaged in pairs. */
export class Curve {
  private buckets: Bucket[] = [];
  private pointsPerBucket = 1;

  add(x: unknown, y: unknown): void {
    if (typeof x !== 'number' || typeof y !== 'number' || !Number.isFinite(x + y)) return;
    const last = this.buckets.at(-1);
    if (last && last.count < this.pointsPerBucket) return absorb(last, { sumX: x, sumY: y, count: 1 });
    if (this.buckets.length === MAX_BUCKETS) this.halve();
    this.buckets.push({ sumX: x, sumY: y, count: 1 });
  }

  points(): Point[] {
    return this.buckets.map(({ sumX, sumY, count }) => [sumX / count, sumY / count]);
  }

  private halve(): void {
    for (let i = 0; i < MAX_BUCKETS; i += 2) absorb(this.buckets[i], this.buckets[i + 1]);
    this.buckets = this.buckets.filter((_, index) => index % 2 === 0);
    this.pointsPerBucket *= 2;
  }
}

function absorb(into: Bucket, { sumX, sumY, count }: Bucket): void {
  into.sumX += sumX;
  into.sumY += sumY;
  into.count += count;
}
