import { group, option } from '../../options/option.js';
import type { Given } from '../../options/option.js';
import {
  inputColumns,
  integer,
  list,
  notNegative,
  onByDefault,
  oneOf,
  path,
  positive,
  whole,
  wholeList,
} from '../../options/values.js';
import type { Codec } from '../../protocol/codec.js';
import type { TrainingOptions } from '../method.js';

const FIXED = { resume: 'fixed', isRare: true } as const;
const PROTECTION = { role: 'leader', resume: 'fixed', isReported: true } as const;

/** `inspect` takes these too. */
export const PARAMETER_OPTIONS = group('Model', {
  freeze: option(list('patterns'), 'initializers not to train', FIXED),
  trainOnly: option(list('patterns'), 'the only initializers to train', FIXED),
});

export const NETWORK_OPTIONS = {
  ...group('Data', {
    preprocess: option(
      oneOf('how', ['auto', 'standard', 'none']),
      'auto withstands outliers; standard is the mean and deviation',
      { ...FIXED, default: 'auto', isReported: true },
    ),
  }),
  ...group('Model', {
    model: option(path('file'), "this party's ONNX model; default: a network built for the data", {
      resume: 'content',
    }),
    hidden: option(wholeList('widths', 8, 4096), "the built-in network's hidden layers; default: 64", {
      ...FIXED,
      isReported: true,
    }),
    cutWidth: option(whole('width', 1, 4096), 'the values that the follower sends for each row; default: 16', {
      ...FIXED,
      role: 'follower',
      isReported: true,
    }),
    input: option(inputColumns, "the columns of one of the model's inputs", FIXED),
    listPadding: option(integer('index'), 'fills up lists for a model that takes no mask', FIXED),
    ...PARAMETER_OPTIONS,
  }),
  ...group('Training', {
    epochs: option(whole('n', 1), 'default: until validation stops improving', {
      setBy: 'leader',
      resume: 'grows',
      alias: 'epochNum',
    }),
    batchSize: option(whole('rows', 1, 2 ** 24), 'larger from 20,000 rows on, unless given', {
      setBy: 'leader',
      default: 64,
    }),
    optimizer: option(oneOf('name', ['sgd', 'adam', 'adamw', 'adagrad']), '', {
      setBy: 'leader by default',
      default: 'adam',
      isRare: true,
    }),
    shuffle: option(onByDefault, 'take the rows in order', {
      setBy: 'leader',
      default: true,
      isRare: true,
      affirmation: 'shuffle the blocks in each epoch',
    }),
    weightDecay: option(notNegative('rate'), "default: the optimizer's, as in PyTorch", { ...FIXED, isReported: true }),
    clipNorm: option(positive('norm'), "the largest norm of this party's gradients", { ...FIXED, isReported: true }),
  }),
  ...group('Speed', {
    pipelineDepth: option(whole('k', 1, 64), 'batches in flight, for a far peer', { setBy: 'leader', default: 1 }),
    codec: option(oneOf<Codec>('name', ['none', 'bf16', 'int8']), 'fewer bytes on the wire', {
      setBy: 'leader',
      default: 'none',
    }),
  }),
  ...group('Privacy', {
    labelNoise: option(notNegative('t'), 'hide the labels in noise; try 25', PROTECTION),
    labelEpsilon: option(positive('e'), 'label differential privacy', PROTECTION),
  }),
};

export type NetworkOptions = TrainingOptions & Given<typeof NETWORK_OPTIONS>;
