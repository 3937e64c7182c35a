import { randomBytes } from 'node:crypto';
import { statSync } from 'node:fs';
import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { FedbridgeError, invalidArgument, publicError } from '../../core/errors.js';
import { writeAtomically, writeFailure } from '../../core/files.js';
import type { Logger } from '../../core/logger.js';
import { deriveSeed } from '../../core/random.js';
import { flagOf } from '../../core/text.js';
import { packBundle, unpackBundle } from './bundle.js';
import type { Bundle } from './bundle.js';
import { RUN_FILES, readIfPresent, writeIfChanged } from './files.js';

/** A run with a Fedlearner peer checkpoints alone. */
const DIRECTORIES = { joint: 'checkpoints', alone: 'checkpoints-alone' };
/** The most that Node reads at once. */
const MAX_CHECKPOINT_BYTES = 2 ** 31 - 1;
const STEP_FILE = /^step-(\d+)\.ckpt$/;
/** The latest that both parties hold, and one to fall back on if that is damaged. */
const JOINT_CHECKPOINTS_KEPT = 2;

async function holdsSteps(dir: string): Promise<boolean> {
  return (await readdir(dir).catch(() => [])).some((name) => STEP_FILE.test(name));
}

/** Whether the run in this directory was begun, or begun anew, after that `Date.now()`. */
export function wasBegunSince(runDir: string, sinceMs: number): boolean {
  const keyWrittenAtMs = (name: string): number =>
    statSync(join(runDir, name, 'key'), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  return Object.values(DIRECTORIES).some((name) => keyWrittenAtMs(name) >= sinceMs);
}

/**
 * The `checkpoints/` directory of a run:
 * - `key` tells the peer that a new process is the same party;
 * - `plan.ckpt` holds what is settled before the first step;
 * - `step-N.ckpt` holds all that has changed after N steps;
 * - `assessment.ckpt` holds what the parties found when they scored the held-back rows with the finished model;
 * - `finished` names the final step, once the peer has said that it holds it too.
 */
export class CheckpointStore<Plan, State> {
  key = '';
  /** The undamaged checkpoints, oldest first. */
  steps: number[] = [];
  private readonly dir: string;

  constructor(
    private readonly runDir: string,
    private readonly logger: Logger,
    private readonly kind: keyof typeof DIRECTORIES = 'joint',
  ) {
    this.dir = join(runDir, DIRECTORIES[kind]);
  }

  /** Call it once, while holding the directory's lock. */
  async open(isFresh: boolean): Promise<void> {
    const discarded = `${this.dir}.discarded`;
    try {
      await rm(discarded, { recursive: true, force: true });
      await mkdir(this.dir, { recursive: true, mode: 0o700 });
      if (isFresh) {
        // One rename, so that a crash cannot leave half a run.
        await rename(this.dir, discarded);
        await rm(discarded, { recursive: true });
        await rm(this.otherDir, { recursive: true, force: true });
        for (const name of Object.values(RUN_FILES)) await rm(join(this.runDir, name), { force: true });
        await mkdir(this.dir, { mode: 0o700 });
      }
    } catch (cause) {
      throw writeFailure(this.dir, cause);
    }
    this.key ||= (await this.storedKey()) || randomBytes(16).toString('hex');
    await writeIfChanged(join(this.dir, 'key'), this.key);
    await this.findSteps();
  }

  /**
   * Acts as if the directory were empty, until `open(true)` makes it so. False if nothing in it is worth the wait.
   * The key is a new one, and yet the same should this process be started again.
   */
  async pretendEmpty(): Promise<boolean> {
    const holdsRun = (await holdsSteps(this.dir)) || (await holdsSteps(this.otherDir));
    if (holdsRun) this.key = deriveSeed('fresh', await this.storedKey()).toString('hex', 0, 16);
    return holdsRun;
  }

  /** A run of the other kind would have its model overwritten by this one. */
  async checkHoldsNoOtherKind(): Promise<void> {
    if (!(await holdsSteps(this.otherDir))) return;
    const protocol = this.kind === 'joint' ? "Fedlearner's" : "fedbridge's own";
    throw invalidArgument(
      `${this.runDir} holds a run that was trained in ${protocol} protocol. Choose another ${flagOf('out')}, or train with ${flagOf('fresh')}.`,
    );
  }

  async readPlan(): Promise<Bundle<Plan> | undefined> {
    const path = join(this.dir, 'plan.ckpt');
    const bytes = await readIfPresent(path);
    const plan = bytes && unpackBundle<Plan>(bytes, path);
    if (plan || this.steps.length === 0) return plan;
    const fault = `${path} is ${bytes ? 'damaged' : 'missing'}, and the checkpoints cannot be used without it.`;
    throw new FedbridgeError(
      'STORAGE_FAILED',
      `${fault} Restore it, or start both parties again with ${flagOf('fresh')}.`,
    );
  }

  writePlan(plan: Bundle<Plan>): Promise<void> {
    return writeAtomically(join(this.dir, 'plan.ckpt'), packBundle(plan));
  }

  /** Undefined if there is none, or it is damaged. */
  async readAssessment<Value>(): Promise<Bundle<Value> | undefined> {
    const path = join(this.dir, 'assessment.ckpt');
    const bytes = await readIfPresent(path);
    return bytes && unpackBundle<Value>(bytes, path);
  }

  writeAssessment(assessment: Bundle<object>): Promise<void> {
    return writeAtomically(join(this.dir, 'assessment.ckpt'), packBundle(assessment));
  }

  async read(step: number): Promise<Bundle<State>> {
    const state = await this.readIfWhole(step);
    if (state) return state;
    throw new FedbridgeError(
      'STORAGE_FAILED',
      `${this.pathOf(step)} is damaged or missing. Run the command again to fall back on the one before.`,
    );
  }

  /** Falls back if the latest has been damaged while this process was running. */
  async readLatest(): Promise<Bundle<State> | undefined> {
    const step = this.steps.at(-1);
    if (step === undefined) return undefined;
    return (await this.readIfWhole(step)) ?? this.findSteps().then(() => this.readLatest());
  }

  async write(step: number, state: Bundle<State>): Promise<void> {
    const pieces = packBundle(state);
    if (pieces.reduce((sum, { length }) => sum + length, 0) > MAX_CHECKPOINT_BYTES) {
      throw publicError(
        'LIMIT_EXCEEDED',
        `A checkpoint would be over its limit of 2 GiB. Use a smaller model, ${flagOf('optimizer')} sgd, or ${flagOf('epochs')}.`,
      );
    }
    await writeAtomically(this.pathOf(step), pieces);
    if (!this.steps.includes(step)) this.steps.push(step);
  }

  /** Drops what the run has gone back behind. */
  async dropAfter(step: number): Promise<void> {
    if ((await this.finishedStep()) > step) await this.markUnfinished();
    await this.drop(this.steps.filter((held) => held > step));
  }

  /** Drops what can never be needed again, given the latest step that the peer holds. */
  async prune(peerStep: number): Promise<void> {
    await this.drop(this.steps.filter((step) => step <= peerStep).slice(0, -JOINT_CHECKPOINTS_KEPT));
  }

  async finishedStep(): Promise<number> {
    return Number((await readIfPresent(join(this.dir, 'finished')))?.toString() ?? 0);
  }

  markFinished(step: number): Promise<void> {
    return writeIfChanged(join(this.dir, 'finished'), `${step}\n`);
  }

  markUnfinished(): Promise<void> {
    return rm(join(this.dir, 'finished'), { force: true });
  }

  /** Also notices a checkpoint that was damaged while this process was running. */
  async findSteps(): Promise<void> {
    const found: number[] = [];
    for (const name of await readdir(this.dir)) {
      const step = Number(STEP_FILE.exec(name)?.[1]);
      if (name.endsWith('.partial')) await rm(join(this.dir, name), { force: true });
      else if (step >= 0 && (await this.readIfWhole(step))) found.push(step);
      else if (step >= 0) {
        this.logger.warn(`The checkpoint ${this.pathOf(step)} is damaged, so an earlier one will be used.`);
        await rename(this.pathOf(step), join(this.dir, 'damaged.ckpt'));
      }
    }
    this.steps = found.sort((a, b) => a - b);
  }

  private async storedKey(): Promise<string> {
    return (await readIfPresent(join(this.dir, 'key')))?.toString().slice(0, 64) ?? '';
  }

  private get otherDir(): string {
    return join(this.runDir, DIRECTORIES[this.kind === 'joint' ? 'alone' : 'joint']);
  }

  private async readIfWhole(step: number): Promise<Bundle<State> | undefined> {
    const bytes = await readIfPresent(this.pathOf(step));
    return bytes && unpackBundle<State>(bytes, this.pathOf(step));
  }

  private async drop(steps: number[]): Promise<void> {
    this.steps = this.steps.filter((step) => !steps.includes(step));
    for (const step of steps) await rm(this.pathOf(step), { force: true });
  }

  private pathOf(step: number): string {
    return join(this.dir, `step-${String(step).padStart(9, '0')}.ckpt`);
  }
}
