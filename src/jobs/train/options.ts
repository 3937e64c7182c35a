// The schema of `train`, and the methods that it can run.
import type { Method } from '../../methods/method.js';
import { network } from '../../methods/network/method.js';
import { NETWORK_OPTIONS } from '../../methods/network/options.js';
import { FEDLEARNER_OPTIONS, TRAINING_OPTIONS } from '../../options/training.js';
import { WORKER_OPTIONS } from '../../options/workers.js';

/** The first is the default. */
export const METHODS: Method[] = [network];

/** Those that the library's types show. */
export const PUBLIC_TRAIN_OPTIONS = { ...TRAINING_OPTIONS, ...NETWORK_OPTIONS };

export const TRAIN_OPTIONS = { ...PUBLIC_TRAIN_OPTIONS, ...WORKER_OPTIONS, ...FEDLEARNER_OPTIONS };
