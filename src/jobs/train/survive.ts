import type { Lobby } from '../../cluster/worker-registry.js';
import type { Bridge, BridgeOptions } from '../../link/connect.js';
import { FedbridgeError, hasCode } from '../../core/errors.js';
import { otherRole } from '../../core/role.js';
import { withBridge } from '../linked.js';
import { loggerOf } from '../options.js';
import type { TrainOptions } from '../options.js';
import type { StopRequest } from '../stop-request.js';
import type { Summary } from '../../run/summary.js';
import type { TrainingRun } from './training-run.js';

const DEFAULT_RESET_LIMIT = 100;
/** How long a party whose run is over stays for a peer that may want its word, or more epochs. */
const LAST_CALL_MS = 3000;

export interface Circumstances {
  stop: StopRequest;
  lobby?: Lobby;
  /** The whole job, should the first peer to come speak only Fedlearner's protocol. It is not retried. */
  fallBack: (bridge: Bridge) => Promise<Summary>;
}

/** Connects, and after losing the peer waits for it and connects again, until the run is finished. */
export async function survive(
  run: TrainingRun,
  options: TrainOptions & BridgeOptions,
  { stop, lobby, fallBack }: Circumstances,
): Promise<Summary> {
  const { resetLimit = DEFAULT_RESET_LIMIT, startTimeoutMs } = options;
  const [logger, peer] = [loggerOf(options), `the ${otherRole(options.role)}`];
  const link = { ...options, runKey: run.stored.store.key };
  let hasFallenBack = false;

  async function runOn(bridge: Bridge): Promise<Summary> {
    hasFallenBack = bridge.protocol === 'fedlearner';
    if (hasFallenBack) return fallBack(bridge);
    Object.assign(link, { expectedRunKey: bridge.peerRunKey, protocol: 'fedbridge' });
    await run.continueOn(bridge, lobby);
    return run.export();
  }

  for (let resets = 0; ; resets++) {
    const summary = run.holdsFinal ? await run.export() : undefined;
    const isOver = await run.isConfirmed();
    if (isOver)
      logger.info(`The run in ${run.stored.dir} is finished. A larger --epochs continues it, and --fresh starts over.`);
    link.startTimeoutMs = isOver ? Math.min(LAST_CALL_MS, startTimeoutMs ?? Infinity) : startTimeoutMs;
    try {
      return await withBridge(link, runOn);
    } catch (caught) {
      if (!hasCode(caught, 'PEER_LOST', 'START_TIMEOUT') || hasFallenBack) throw caught;
      if (summary && run.holdsFinal && (caught.code === 'START_TIMEOUT' || resets >= resetLimit)) {
        if (!isOver)
          logger.warn(`This party is finished, but ${peer} never said that it is too. If it is not, run both again.`);
        return summary;
      }
      stop.check();
      if (lobby?.failure) throw lobby.failure;
      if (caught.code === 'START_TIMEOUT') throw caught;
      if (resets >= resetLimit && !run.holdsFinal) {
        throw new FedbridgeError(
          'PEER_LOST',
          `${caught.message} The run has been reset ${resets} times, which is --reset-limit.`,
        );
      }
      logger.warn(
        `${caught.message} ${lobby ? 'Regrouping at the last checkpoint' : `Waiting for ${peer} to come back`}.`,
      );
    }
  }
}
