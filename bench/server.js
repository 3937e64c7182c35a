// A job through two job servers, beside the same two commands started by hand.
import { join } from 'node:path';
import { linkFlags, ROLES, startCommand } from './support/commands.js';
import { madeUpRows, writeTables } from './support/datasets.js';
import { startJobServers } from './support/job-servers.js';
import { scratchDirectory } from './support/processes.js';
import { interleave, isQuick, median } from './support/rounds.js';
import { atMost, printFigure, printHeading, printRatio } from './support/table.js';

const JOBS = {
  match: { command: ['match'] },
  network: { command: ['train'], leader: ['--epochs', '4', '--batch-size', '64', '--pipeline-depth', '1'] },
  trees: { command: ['train', '--method', 'trees'], leader: ['--trees', '40'] },
};

export async function run() {
  const tables = writeTables(madeUpRows(isQuick ? 5000 : 100_000, 10, 10));
  const rounds = isQuick ? 1 : 3;
  // Each round has a data set of its own, so that no job finds its budget spent.
  const datasetsOf = (role) =>
    Array.from({ length: rounds }, (_, round) => [round, { flags: tables[role], allow: Object.keys(JOBS) }]);
  const servers = await startJobServers((role) => ({ datasets: Object.fromEntries(datasetsOf(role)) }));
  const ways = {
    async servers({ command, leader = [] }, round) {
      const { client } = servers.leader;
      const { id } = await client.submit({
        dataset: `${round}`,
        peerDataset: `${round}`,
        command: [...command, ...leader],
      });
      await client.wait(id, { states: ['done'] });
    },
    async hand(job) {
      const link = await linkFlags();
      const argsOf = (role) => [...job.command, ...link[role], '--data', tables[role].data, ...(job[role] ?? [])];
      const out = () => ['--out', join(scratchDirectory(), 'out')];
      await Promise.all(ROLES.map((role) => startCommand([...argsOf(role), ...out()]).ended));
    },
  };
  printHeading('From the submission, or the start of both commands, until both parties have ended.', 'by hand');
  for (const [name, job] of Object.entries(JOBS)) {
    const seconds = await interleave(Object.keys(ways), { rounds }, async (way, round) => {
      const sinceMs = performance.now();
      await ways[way](job, round);
      return (performance.now() - sinceMs) / 1000;
    });
    printRatio(name, 's', seconds.servers, seconds.hand);
    printFigure(
      '  beyond 10% more',
      's',
      seconds.servers.map((own) => own - 1.1 * median(seconds.hand)),
      atMost(3),
    );
  }
  await Promise.all(ROLES.map((role) => servers[role].stop('SIGTERM')));
}
