/** A map that keeps only its most recently used entries. */
export class Recent<Value> {
  private readonly entries = new Map<string, Value>();

  constructor(private readonly capacity: number) {}

  get(key: string): Value | undefined {
    const value = this.entries.get(key);
    if (value !== undefined) this.set(key, value);
    return value;
  }

  /** Returns the value that had to make room, if any. */
  set(key: string, value: Value): Value | undefined {
    this.entries.delete(key);
    this.entries.set(key, value);
    if (this.entries.size <= this.capacity) return undefined;
    const [[oldestKey, oldest]] = this.entries;
    this.entries.delete(oldestKey);
    return oldest;
  }

  takeAll(): Value[] {
    const values = [...this.entries.values()];
    this.entries.clear();
    return values;
  }
}
