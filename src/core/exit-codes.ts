// The exit codes that the command line gives, and that its supervisors go by.
import { constants } from 'node:os';

export const EXIT_FAILED = 1;
export const EXIT_BAD_INPUT = 2;
/** Fedlearner's schedulers restart on this code. */
export const EXIT_TRY_AGAIN = 138;

/** As a shell gives it. */
export const exitCodeAfter = (signal: NodeJS.Signals): number => 128 + constants.signals[signal];
