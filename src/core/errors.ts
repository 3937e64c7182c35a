// core/ holds the small things that every layer may use. This file is its one error class: each failure has a stable
// code, a message for this party, and a separate reason that is safe to tell the peer.

/** Every failure's stable code, with the sentence that a peer is told when no safer detail is given. */
const PUBLIC_REASONS = {
  INVALID_ARGUMENT: 'one of its flags or calls was wrong',
  INVALID_DATA: 'its data could not be used',
  INVALID_MODEL: 'its model could not be used',
  IN_USE: 'its port or directory is in use',
  STORAGE_FAILED: 'it could not read or write its files',
  LIMIT_EXCEEDED: 'one of its limits was exceeded',
  REFUSED: 'its call was refused',
  MISMATCH: 'the parties disagree',
  PROTOCOL_VIOLATION: 'it received something that breaks the protocol',
  PEER_FAILED: 'one of its workers failed',
  NOT_SENT: 'a tensor that it expected was not sent',
  DIVERGED: 'training diverged',
  CLOSED: 'it used the link after closing it',
  ABORTED: 'it was aborted',
  INTERRUPTED: 'it was stopped by a signal',
  START_TIMEOUT: 'it gave up waiting for the connection',
  RECEIVE_TIMEOUT: 'it gave up waiting',
  PEER_LOST: 'it lost the connection',
  INTERNAL: 'it hit an internal error',
} as const;

export type ErrorCode = keyof typeof PUBLIC_REASONS;

export interface ErrorDetails {
  cause?: unknown;
  /** What the peer may be told. It must hold no cell value, id or path. */
  publicReason?: string;
}

export class FedbridgeError extends Error {
  override readonly name = 'FedbridgeError';
  readonly code: ErrorCode;
  /** @internal */
  readonly publicReason: string;

  constructor(code: ErrorCode, message: string, { cause, publicReason }: ErrorDetails = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
    this.publicReason = publicReason ?? PUBLIC_REASONS[code];
  }
}

/** This party's flags, options or calls are wrong. */
export function invalidArgument(message: string, cause?: unknown): FedbridgeError {
  return new FedbridgeError('INVALID_ARGUMENT', message, { cause });
}

/** An error whose whole message is safe to show to the peer. */
export function publicError(code: ErrorCode, message: string): FedbridgeError {
  return new FedbridgeError(code, message, { publicReason: message });
}

export function messageOf(caught: unknown): string {
  return caught instanceof Error ? caught.message : String(caught);
}

/** The `ENOENT`-style code of a Node error, if it has one. */
export function systemCodeOf(caught: unknown): string | undefined {
  return caught instanceof Error && 'code' in caught && typeof caught.code === 'string' ? caught.code : undefined;
}

export function toFedbridgeError(caught: unknown): FedbridgeError {
  if (caught instanceof FedbridgeError) return caught;
  return new FedbridgeError('INTERNAL', `Unexpected error: ${messageOf(caught)}`, { cause: caught });
}

export function hasCode(caught: unknown, ...codes: ErrorCode[]): caught is FedbridgeError {
  return caught instanceof FedbridgeError && codes.includes(caught.code);
}
