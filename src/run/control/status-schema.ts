import { z } from 'zod';
import type { Phase } from '../events.js';

/** JSON writes NaN as null, and a link may have no figure yet. */
const figure = z.number().catch(0);

export const statusSchema = z.object({
  state: z.enum(['running', 'done', 'failed', 'aborted', 'interrupted']),
  step: z.number(),
  pid: z.int().positive(),
  pidNamespace: z.string().optional(),
  startedAt: z.string(),
  updatedAt: z.string(),
  message: z.string().optional(),
  phase: z.custom<Phase>((phase) => typeof phase === 'string').optional(),
  progress: z.object({ done: figure, total: figure }).optional(),
  epoch: z.number().optional(),
  epochs: z.number().optional(),
  loss: z.number().optional(),
  rowsPerSecond: z.number().optional(),
  checkpointStep: z.number().optional(),
  units: z.object({ pending: figure, running: figure, done: figure, failed: figure, cancelled: figure }).optional(),
  link: z
    .object({
      peer: z.string(),
      protocol: z.enum(['fedbridge', 'fedlearner']),
      encrypted: z.boolean(),
      state: z.string(),
      roundTripMs: figure,
      reconnects: figure,
      resends: figure,
      duplicates: figure,
      bytesSent: figure,
      bytesReceived: figure,
    })
    .optional(),
  errors: z.array(z.object({ at: z.string(), message: z.string() })),
});
