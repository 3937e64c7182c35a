import { randomBytes } from 'node:crypto';
import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import type { Command } from 'commander';
import { writeFailure } from '../../core/files.js';
import { freePort } from '../../core/net/free-port.js';
import { packagePath } from '../../core/package-path.js';
import type { Role } from '../../core/role.js';
import { supervise } from '../../supervision/supervisor.js';
import type { ChildSpec } from '../../supervision/supervisor.js';
import { withDefaults } from '../../options/option.js';
import { COMMANDS } from '../flags/commands.js';
import { PROGRAM } from '../flags/program.js';
import { openLogger, printLines } from '../terminal/watching.js';

/** An installed package hides its files, and the tutorial needs these two. A file that is there already is kept. */
async function copyExample(dir: string): Promise<void> {
  for (const name of ['leader.csv', 'follower.csv']) {
    await cp(packagePath(`models/${name}`), join(dir, name), { force: false }).catch((cause: unknown) => {
      throw writeFailure(join(dir, name), cause);
    });
  }
}

export async function run(command: Command): Promise<number> {
  const { out, method } = withDefaults(COMMANDS.demo.options, command.opts());
  const logger = await openLogger(command);
  const address = `127.0.0.1:${await freePort('127.0.0.1')}`;
  const env = { FEDBRIDGE_TOKEN: randomBytes(16).toString('hex') };
  const party = (role: Role, ...flags: string[]): ChildSpec => {
    const model = method === 'network' ? ['--model', packagePath(`models/${role}.onnx`)] : ['--method', method];
    const files = ['--data', packagePath(`models/${role}.csv`), ...model, '--out', join(out, role)];
    return { label: role, env, args: ['--role', role, '--fresh', '--start-timeout', '60', ...files, ...flags] };
  };
  logger.info(
    'Two parties hold different measurements of the same tumours. Only the leader knows which were malignant.',
  );
  await copyExample(join(out, 'data'));
  logger.info(`Their two files are in ${join(out, 'data')}.`);
  const parties = [
    party('leader', '--listen', address, '--baseline'),
    party('follower', '--no-listen', '--peer', address, '--log-level', 'warn'),
  ];
  return supervise(parties, {
    program: PROGRAM,
    maxRestarts: 0,
    logger,
    onLine(label, line, stream) {
      if (stream === 'stderr') process.stderr.write(`${label}: ${line}\n`);
      else if (label === 'leader') printLines(line);
    },
  });
}
