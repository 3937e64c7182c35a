/** A running mean and standard deviation (Welford's method). */
export class Moments {
  count = 0;
  mean = 0;
  private squaredDeviations = 0;

  add(value: number): void {
    const deviation = value - this.mean;
    this.mean += deviation / ++this.count;
    this.squaredDeviations += deviation * (value - this.mean);
  }

  get varies(): boolean {
    return this.squaredDeviations > 0;
  }

  /** The standard deviation, or 1 if the values do not vary. */
  get scale(): number {
    return Math.sqrt(this.squaredDeviations / this.count) || 1;
  }
}
