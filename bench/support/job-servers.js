// A job server for each party, on loopback.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { JobClient } from '../../dist/index.js';
import { linkFlags, ROLES, startCommand } from './commands.js';
import { scratchDirectory } from './processes.js';

const LIFE_MS = 3_600_000;

/** `policyOf(role)` gives its server.json. Resolves to each role's `dir`, `client`, `start` and `stop`. */
export async function startJobServers(policyOf, link) {
  link ??= await linkFlags();
  const servers = {};
  for (const role of ROLES) {
    const dir = scratchDirectory();
    writeFileSync(join(dir, 'server.json'), JSON.stringify(policyOf(role)));
    const server = (servers[role] = {
      dir,
      client: new JobClient(dir),
      async start() {
        const args = ['server', '--dir', dir, ...link[role]];
        server.process = startCommand(args, { exitCodes: [null, 143], lifeMs: LIFE_MS });
        while (!(await server.client.list().catch(() => undefined)))
          await Promise.race([sleep(20), server.process.ended]);
      },
      stop(signal) {
        server.process.child.kill(signal);
        return server.process.ended;
      },
    });
  }
  await Promise.all(ROLES.map((role) => servers[role].start()));
  return servers;
}
