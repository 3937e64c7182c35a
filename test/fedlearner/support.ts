import fs from 'node:fs';
import path from 'node:path';
import { runJob } from '../../src/jobs/common/run-job.js';
import { trainJob } from '../../src/jobs/train/train.js';
import { startJob } from '../jobs/support.js';
import { memoryLogger } from '../support/pair.js';
import { scratch } from '../support/scratch.js';

/** A directory with these files. */
export function filesOf(contents) {
  const dir = scratch();
  for (const [name, content] of Object.entries(contents)) {
    fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true });
    fs.writeFileSync(path.join(dir, name), content);
  }
  return dir;
}

/** A data join's output folder, in which every block has this content. */
export function joinOutput(blockIds, content = '') {
  const files = blockIds.flatMap((id) => {
    const [name, partition, index] = id.split('.');
    return [
      [`data_block/${partition}/${id}.data`, content],
      [`data_block/${partition}/${name}.${partition}.${index}.meta`, 'not a block'],
    ];
  });
  return filesOf(Object.fromEntries(files));
}

/** One worker, in this process. `ended` resolves to its summary or its error. */
export function startWorker(options) {
  const logger = memoryLogger();
  const defaults = { protocol: 'fedlearner', align: 'ordered', optimizer: 'sgd', lr: 0.1, out: scratch(), logger };
  const given = { ...defaults, ...(options.role === 'leader' && { loss: 'mse' }), ...options, logger };
  const ended = startJob((all) => runJob(trainJob, all), given);
  return { ended, out: given.out, log: () => logger.lines.join('\n') };
}
