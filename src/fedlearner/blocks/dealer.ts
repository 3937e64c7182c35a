import { Random, deriveSeed } from '../../core/random.js';
import type { NetworkInputs } from '../../methods/network/inputs.js';
import { dayOf } from './catalog.js';

export interface Block {
  id: string;
  /** How many blocks came before it, over all epochs. */
  turn: number;
  epoch: number;
  /** The same within its epoch. */
  blocksDone: number;
}

/** Changes when the blocks or their order do. */
export function digestBlocks({ options: { shuffle, shuffleInDay, seed = 0 }, source }: NetworkInputs): string {
  const order = shuffle || shuffleInDay ? [shuffle ? 'all' : 'day', seed] : [];
  return deriveSeed(JSON.stringify(source.blockIds), ...order).toString('hex');
}

/** Gives out each of the leader's blocks once an epoch, to whichever worker asks. On the follower it only counts. */
export class BlockDealer {
  /** The turns that each rank has been given and has not got past, in the order in which it reads them. */
  private readonly held = new Map<number, number[]>();
  private readonly returned: number[] = [];
  private order?: { epoch: number; ids: string[] };
  private readonly timesOffered = new Map<string, number>();
  private readonly offersInEpoch: number[] = [];

  constructor(
    private readonly inputs: NetworkInputs,
    private nextTurn = 0,
  ) {}

  /** The turn from which a restarted run must go on, so that no row is left out. */
  get firstOpenTurn(): number {
    return Math.min(this.nextTurn, ...this.returned, ...[...this.held.values()].map((turns) => Math.min(...turns)));
  }

  /** Undefined at the end of the last epoch. */
  deal(rank: number): Block | undefined {
    const { options, source } = this.inputs;
    if (this.returned.length === 0 && this.nextTurn >= source.blockIds.length * (options.epochs ?? 1)) return undefined;
    const turn = this.returned.shift() ?? this.nextTurn++;
    this.held.set(rank, [...(this.held.get(rank) ?? []), turn]);
    return this.blockAt(turn);
  }

  blockAt(turn: number): Block {
    const { length } = this.inputs.source.blockIds;
    const [epoch, blocksDone] = [Math.floor(turn / length) + 1, turn % length];
    if (this.order?.epoch !== epoch) this.order = { epoch, ids: this.orderOf(epoch) };
    return { id: this.order.ids[blocksDone], turn, epoch, blocksDone };
  }

  /** Later epochs repeat the ids, which is the only sign of them that a follower gets. */
  countOffer(id: string): Block {
    const epoch = (this.timesOffered.get(id) ?? 0) + 1;
    const blocksDone = this.offersInEpoch[epoch] ?? 0;
    this.timesOffered.set(id, epoch);
    this.offersInEpoch[epoch] = blocksDone + 1;
    return { id, turn: this.nextTurn++, epoch, blocksDone };
  }

  /** The rank has trained on a batch that began in this turn's block. */
  advance(rank: number, turn: number): void {
    const turns = this.held.get(rank) ?? [];
    turns.splice(0, turns.indexOf(turn));
  }

  finish(rank: number): void {
    this.held.delete(rank);
  }

  /** The blocks that a lost worker had not finished are given out again. */
  takeBack(rank: number): void {
    this.returned.push(...(this.held.get(rank) ?? []));
    this.held.delete(rank);
  }

  /** It follows from the seed, so that a restarted run finds its place again. */
  private orderOf(epoch: number): string[] {
    const { shuffle, shuffleInDay, seed = 0 } = this.inputs.options;
    const ids = [...this.inputs.source.blockIds];
    if (!shuffle && !shuffleInDay) return ids;
    const random = new Random('blocks', seed, epoch);
    for (let at = 1, first = 0; at < ids.length; at++) {
      if (!shuffle && dayOf(ids[at]) !== dayOf(ids[first])) first = at;
      const other = first + random.below(at - first + 1);
      [ids[at], ids[other]] = [ids[other], ids[at]];
    }
    return ids;
  }
}
