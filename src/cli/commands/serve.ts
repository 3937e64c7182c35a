import type { Command } from 'commander';
import { serve } from '../../job/serve.js';
import type { ServeOptions } from '../../job/serve.js';
import { jobOptionsOf, secretOf } from '../job-options.js';
import { watched } from '../watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, (watch) => {
    const httpToken = secretOf(command, 'httpTokenFile', 'FEDBRIDGE_HTTP_TOKEN');
    return serve({ ...jobOptionsOf<ServeOptions>(command), ...watch, httpToken });
  });
}
