import type { ErrorCode, FedbridgeError } from '../../core/errors.js';
import { Interruption, SIGNAL_EXIT_CODES } from '../../run/stop-request.js';

const WRONG_INPUT = 2;
/** Fedlearner's schedulers restart on this code. */
const TRY_AGAIN = 138;

const EXIT_CODES: Partial<Record<ErrorCode, number>> = {
  INVALID_ARGUMENT: WRONG_INPUT,
  INVALID_DATA: WRONG_INPUT,
  INVALID_MODEL: WRONG_INPUT,
  IN_USE: WRONG_INPUT,
  START_TIMEOUT: TRY_AGAIN,
  RECEIVE_TIMEOUT: TRY_AGAIN,
  PEER_LOST: TRY_AGAIN,
};

export function exitCodeOf(error: FedbridgeError): number {
  return error instanceof Interruption ? SIGNAL_EXIT_CODES[error.signal] : (EXIT_CODES[error.code] ?? 1);
}
