import { FedbridgeError } from '../core/errors.js';
import type { ErrorCode } from '../core/errors.js';

const WRONG_INPUT = 2;
/** Fedlearner's schedulers restart on this code. */
const TRY_AGAIN = 138;
export const SIGNAL_EXIT_CODES = { SIGINT: 130, SIGTERM: 143 } as const;

const EXIT_CODES: Partial<Record<ErrorCode, number>> = {
  INVALID_ARGUMENT: WRONG_INPUT,
  INVALID_DATA: WRONG_INPUT,
  INVALID_MODEL: WRONG_INPUT,
  IN_USE: WRONG_INPUT,
  START_TIMEOUT: TRY_AGAIN,
  RECEIVE_TIMEOUT: TRY_AGAIN,
  PEER_LOST: TRY_AGAIN,
};

export class Interruption extends FedbridgeError {
  constructor(readonly signal: keyof typeof SIGNAL_EXIT_CODES) {
    super('INTERRUPTED', `Stopped by ${signal}.`);
  }
}

export function exitCodeOf(error: FedbridgeError): number {
  return error instanceof Interruption ? SIGNAL_EXIT_CODES[error.signal] : (EXIT_CODES[error.code] ?? 1);
}
