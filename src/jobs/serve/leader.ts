import { noStats } from '../../core/stats.js';
import type { JobContext } from '../../run/context.js';
import { routesOf } from './http/routes.js';
import { HttpServer } from './http/server.js';
import type { ServeConfig } from './options.js';
import { RequestQueue } from './requests/request-queue.js';
import { scoreRequests } from './requests/score-requests.js';
import { askInTurn } from './rounds/rounds-in-turn.js';
import { stayLinked } from './rounds/stay-linked.js';
import { askOnStream } from './rounds/streamed-rounds.js';
import type { HeldRuns } from './runs/held-runs.js';

export async function lead(runs: HeldRuns, options: ServeConfig, context: JobContext): Promise<never> {
  const { logger } = context;
  const { stats = noStats } = options;
  const queue = new RequestQueue(
    (requests, follower) => runs.use(runs.serving, (run) => scoreRequests(run, requests, follower, logger)),
    stats,
  );
  const server = await HttpServer.listen(options, routesOf(queue, runs, options.httpToken), stats);
  context.onReload(() => server.renewCertificate(logger));
  logger.info(`Answering POST ${server.url}/v1/predict once the follower is here.`);
  try {
    return await stayLinked(runs, options, context, {
      work: async (bridge, isStreamed) => queue.serve(isStreamed ? await askOnStream(bridge, runs) : askInTurn(bridge)),
      drain: () => server.drain(),
    });
  } finally {
    await server.drain();
  }
}
