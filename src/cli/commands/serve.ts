import type { Command } from 'commander';
import { runJob } from '../../jobs/common/run-job.js';
import { serveJob } from '../../jobs/serve/serve.js';
import type { ServeOptions } from '../../jobs/serve/options.js';
import { jobOptionsOf, secretOf } from '../flags/job-options.js';
import { watched } from '../terminal/watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, (watch) => {
    const httpToken = secretOf(command, 'httpTokenFile', 'FEDBRIDGE_HTTP_TOKEN');
    return runJob(serveJob, { ...jobOptionsOf<ServeOptions>(command), ...watch, httpToken });
  });
}
