import type { Command } from 'commander';
import { serve } from '../../job/serve.js';
import type { ServeOptions } from '../../job/serve.js';
import { jobOptionsOf, readTokenFile } from '../job-options.js';
import { watched } from '../watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, (watch) => {
    const { httpTokenFile } = command.opts<{ httpTokenFile?: string }>();
    const fromFile = httpTokenFile && readTokenFile(httpTokenFile, '--http-token-file');
    const isFlag = command.getOptionValueSource('httpTokenFile') === 'cli';
    const httpToken = (isFlag ? undefined : process.env.FEDBRIDGE_HTTP_TOKEN) || fromFile;
    return serve({ ...jobOptionsOf<ServeOptions>(command), ...watch, httpToken });
  });
}
