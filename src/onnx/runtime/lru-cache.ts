/** A small map that keeps only its most recently used entries. */
export class LruCache<Value> {
  private readonly entries = new Map<string, { value: Value; lastUse: number }>();
  private uses = 0;

  constructor(private readonly capacity: number) {}

  get(key: string): Value | undefined {
    const entry = this.entries.get(key);
    if (entry) entry.lastUse = this.uses++;
    return entry?.value;
  }

  /** Returns the value that had to make room, if any. */
  set(key: string, value: Value): Value | undefined {
    this.entries.set(key, { value, lastUse: this.uses++ });
    if (this.entries.size <= this.capacity) return undefined;
    const [oldestKey, oldest] = [...this.entries].reduce((a, b) => (a[1].lastUse < b[1].lastUse ? a : b));
    this.entries.delete(oldestKey);
    return oldest.value;
  }

  takeAll(): Value[] {
    const values = [...this.entries.values()].map(({ value }) => value);
    this.entries.clear();
    return values;
  }
}
