import { statSync } from 'node:fs';
import type { Command } from 'commander';
import { readJsonObject } from '../../core/files.js';
import { runJob } from '../../jobs/common/run-job.js';
import { LINK_OPTIONS, WATCHING_OPTIONS } from '../../options/link.js';
import { pick } from '../../options/option.js';
import { datasetOptionsIn } from '../../server/policy/job-options.js';
import { serverJob } from '../../server/server.js';
import type { ServerConfig } from '../../server/server.js';
import { flagReader } from '../flags/job-flags.js';
import { jobOptionsOf, secretOf } from '../flags/job-options.js';
import { PROGRAM } from '../flags/program.js';
import { watched } from '../terminal/watching.js';

export function run(command: Command): Promise<number> {
  return watched(command, (watch) => {
    const options = jobOptionsOf<ServerConfig>(command);
    const httpToken = secretOf(command, 'httpTokenFile', 'FEDBRIDGE_HTTP_TOKEN');
    // A job gets the token itself, and its log is for people whatever the server's is.
    const forJobs = { token: options.token ?? options.publicToken, tokenFile: undefined, logFormat: undefined };
    const shared = pick({ ...LINK_OPTIONS, ...WATCHING_OPTIONS }, { ...options, ...forJobs });
    const config = command.getOptionValue('config') as string | undefined;
    // A pipe can be read only once.
    const configured = config && statSync(config).isFile() ? datasetOptionsIn(readJsonObject(config)) : [];
    const own = { httpToken, configured, flagReader, program: PROGRAM, sharedFlags: shared };
    return runJob(serverJob, { ...options, ...watch, ...own });
  });
}
