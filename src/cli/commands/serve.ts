import type { Command } from 'commander';
import { runJob } from '../../jobs/common/run-job.js';
import { serveJob } from '../../jobs/serve/serve.js';
import type { ServeConfig } from '../../jobs/serve/options.js';
import { jobOptionsOf, secretOf } from '../flags/job-options.js';
import { watched } from '../terminal/watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, (watch) => {
    const httpToken = secretOf(command, 'httpTokenFile', 'FEDBRIDGE_HTTP_TOKEN');
    const options = jobOptionsOf<ServeConfig>(command);
    // A config file that also serves training names the data, which a lookup service replaces.
    if (options.lookupUrl !== undefined && command.getOptionValueSource('data') === 'config') delete options.data;
    return runJob(serveJob, { ...options, ...watch, httpToken });
  });
}
