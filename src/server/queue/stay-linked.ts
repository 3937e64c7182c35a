// Keeps a server linked to its peer's for as long as it runs, and passes their messages to the queue.
import { pause } from '../../core/clock.js';
import { hasCode } from '../../core/errors.js';
import type { Bridge, BridgeOptions } from '../../link/connect.js';
import { shakeHands } from '../../protocol/handshake.js';
import { MessageStream } from '../../protocol/message-stream.js';
import { defineMessage } from '../../protocol/messages.js';
import type { JobContext } from '../../run/context.js';
import type { JobQueue } from './job-queue.js';
import { SERVER_MESSAGE } from './messages.js';
import type { ServerMessage } from './messages.js';

const RETRY_AFTER_MS = 1000;
const NO_DETAILS = defineMessage('handshake', {});

export function stayLinked(
  queue: JobQueue,
  context: JobContext,
  link: Pick<BridgeOptions, 'runKey' | 'sharedPort'> & { signal: AbortSignal },
): Promise<never> {
  let hasLinked = false;
  let delayMs = 0;

  async function talk(bridge: Bridge): Promise<never> {
    await shakeHands(bridge, { role: queue.role, command: 'server', layout: 'file', workers: 1 }, NO_DETAILS, {});
    hasLinked = true;
    context.observe({ kind: 'phase', phase: 'serving' });
    const stream = new MessageStream<ServerMessage, ServerMessage>(bridge, SERVER_MESSAGE, (message) =>
      queue.handleMessage(message),
    );
    queue.handleLink((message) => stream.send(message));
    return stream.ended.finally(() => queue.handleLinkLost());
  }

  const linked = context.withPeer(talk, {
    link: () => pause(delayMs, link.signal).then(() => ({ ...link, protocol: 'fedbridge' })),
    reconnectsAfter(error) {
      delayMs = hasCode(error, 'PEER_LOST', 'START_TIMEOUT') ? 0 : RETRY_AFTER_MS;
      // A wrong token or certificate at the start is ours to report. Later, the peer's operator can mend it alone.
      return !link.signal.aborted && (hasLinked || !hasCode(error, 'REFUSED', 'INVALID_ARGUMENT'));
    },
  });
  return linked.catch((caught: unknown) => {
    // If both servers are stopped at once, each ends for its own reason, whichever is heard of first.
    link.signal.throwIfAborted();
    throw caught;
  });
}
