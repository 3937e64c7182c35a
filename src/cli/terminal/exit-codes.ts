import type { ErrorCode, FedbridgeError } from '../../core/errors.js';
import { EXIT_BAD_INPUT, EXIT_FAILED, EXIT_TRY_AGAIN, exitCodeAfter } from '../../core/exit-codes.js';
import { Interruption } from '../../run/stop-request.js';

const EXIT_CODES: Partial<Record<ErrorCode, number>> = {
  INVALID_ARGUMENT: EXIT_BAD_INPUT,
  INVALID_DATA: EXIT_BAD_INPUT,
  INVALID_MODEL: EXIT_BAD_INPUT,
  IN_USE: EXIT_BAD_INPUT,
  START_TIMEOUT: EXIT_TRY_AGAIN,
  RECEIVE_TIMEOUT: EXIT_TRY_AGAIN,
  PEER_LOST: EXIT_TRY_AGAIN,
};

export function exitCodeOf(error: FedbridgeError): number {
  return error instanceof Interruption ? exitCodeAfter(error.signal) : (EXIT_CODES[error.code] ?? EXIT_FAILED);
}
