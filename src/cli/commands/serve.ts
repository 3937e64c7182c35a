import type { Command } from 'commander';
import { serve } from '../../jobs/serve/serve.js';
import type { ServeOptions } from '../../jobs/serve/serve.js';
import { jobOptionsOf, secretOf } from '../job-options.js';
import { watched } from '../watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, (watch) => {
    const httpToken = secretOf(command, 'httpTokenFile', 'FEDBRIDGE_HTTP_TOKEN');
    return serve({ ...jobOptionsOf<ServeOptions>(command), ...watch, httpToken });
  });
}
