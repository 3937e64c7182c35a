import { publicError } from '../../core/errors.js';

const MAX_NAMES_PER_ITERATION = 16_384;

type Arrival = { kind: 'start' | 'commit'; iteration: number } | { kind: 'data'; iteration: number; name: string };

/**
 * Drops what a Fedlearner peer sends again. Its streams restart their numbering, so repeats are told by their place
 * in an iteration instead.
 */
export class ResendFilter {
  private open?: number;
  private committed = -1;
  private readonly names = new Set<string>();

  isNew(arrival: Arrival): boolean {
    if (arrival.kind === 'start') {
      if (this.open !== undefined || arrival.iteration <= this.committed) return false;
      this.open = arrival.iteration;
      return true;
    }
    if (arrival.iteration !== this.open) return false;
    if (arrival.kind === 'data') return this.isNewName(arrival.name);
    this.committed = this.open;
    this.open = undefined;
    this.names.clear();
    return true;
  }

  private isNewName(name: string): boolean {
    if (this.names.has(name)) return false;
    if (this.names.add(name).size <= MAX_NAMES_PER_ITERATION) return true;
    throw publicError('LIMIT_EXCEEDED', `The peer sent over ${MAX_NAMES_PER_ITERATION} tensors in one iteration.`);
  }
}
