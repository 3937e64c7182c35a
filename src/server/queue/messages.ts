// What two job servers say to each other, once they have shaken hands. Either may speak at any time.
import * as z from 'zod';
import type { Message } from '../../protocol/messages.js';
import { OUTCOMES } from '../child/job-process.js';
import { STATES } from '../records/job-info.js';
import { JOB_ID, REQUEST } from '../records/job.js';

const id = JOB_ID;
const reason = z.string().max(2000);

const SCHEMA = z.discriminatedUnion('kind', [
  /** A job's stored state. It is said at each decision, and on each new link for every job that is not settled. */
  z.object({
    kind: z.literal('job'),
    id,
    state: z.enum(STATES),
    reason: reason.optional(),
    /** From the leader, until it has heard that the follower has the job. */
    request: REQUEST.optional(),
    /** It answers the peer's word of an end, and so needs no answer itself. */
    isAnswer: z.boolean().optional(),
  }),
  // The rest hold only while the link lasts.
  /** The leader has reserved room for the job. The follower does too and starts it, or refuses. */
  z.object({ kind: z.enum(['reserve', 'reserved', 'refused']), id }),
  /** The follower may have room for what it refused. */
  z.object({ kind: z.literal('room') }),
  /** How this party's process of the job has ended. */
  z.object({ kind: z.literal('outcome'), id, outcome: z.enum(OUTCOMES), reason }),
]);

export type ServerMessage = z.infer<typeof SCHEMA>;
export type MessageOf<Kind> = Extract<ServerMessage, { kind: Kind }>;

export const SERVER_MESSAGE: Message<ServerMessage> = { name: "job server's message", schema: SCHEMA };
