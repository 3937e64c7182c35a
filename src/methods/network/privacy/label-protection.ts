// The leader's two defences of its labels: flipping some at random, and adding noise to the gradients that it sends.
// Their randomness comes from the leader's secret, never from the seed, which the follower knows.
import { createCipheriv, createHmac, hash } from 'node:crypto';
import { deriveSeed, type SeedPart } from '../../../core/random.js';
import { arrayOf, bytesOf, type FloatTensor, floatTensor } from '../../../core/tensor.js';

export interface FlipOptions {
  secret: Uint8Array;
  epsilon: number;
  classCount: number;
  /** From `digestLabels`. Only a run that began before flips depended on the labels has none. */
  labelsDigest?: string;
}

export interface NoiseOptions {
  secret: Uint8Array;
  /** The expected squared norm of a row's noise, as a multiple of the largest squared norm in the batch. */
  strength: number;
  step: number;
  activations: FloatTensor[];
}

function deriveKey(secret: Uint8Array, ...parts: SeedPart[]): Buffer {
  return createHmac('sha256', secret)
    .update(deriveSeed(...parts))
    .digest();
}

/** The chance that randomized response reports a class other than the true one. Each of those is equally likely. */
export function flipProbability(epsilon: number, classCount: number): number {
  return (classCount - 1) / (Math.exp(epsilon) + classCount - 1);
}

/**
 * Randomized response on class indices. NaN, for no label, stays NaN.
 *
 * The same labels always flip alike, so a rerun tells the follower nothing new. If any label differs, every row is
 * drawn afresh. Were only the changed rows drawn afresh, a row that differed between two runs would be a changed one.
 */
export function flipLabels(labels: Float32Array, ids: string[], options: FlipOptions): Float32Array {
  const { secret, epsilon, classCount, labelsDigest } = options;
  const probability = flipProbability(epsilon, classCount);
  // With the same draws at two epsilons, a label that differed between the runs would be known for certain.
  const key = deriveKey(secret, 'label flips', epsilon, classCount, ...(labelsDigest ? [labelsDigest] : [])).toString(
    'hex',
  );
  return labels.map((label, row) => {
    const digest = hash('sha3-256', key + ids[row]); // SHA-3 with a key in front is a sound keyed hash.
    if (uniformOf(digest, 0) >= probability) return label;
    return (label + 1 + Math.floor(uniformOf(digest, 1) * (classCount - 1))) % classCount;
  });
}

/** The `index`th run of 52 bits, as a number in [0, 1). */
function uniformOf(hexDigest: string, index: number): number {
  return parseInt(hexDigest.slice(13 * index, 13 * (index + 1)), 16) / 2 ** 52;
}

/** The gradients with Gaussian noise of one scale added to every value. A row runs across all the tensors. */
export function addLabelNoise(gradients: FloatTensor[], options: NoiseOptions): FloatTensor[] {
  const { secret, strength, step, activations } = options;
  const valueCount = gradients.reduce((sum, { data }) => sum + data.length, 0);
  if (valueCount === 0) return gradients;
  const rowCount = gradients[0].shape[0];
  const deviation = Math.sqrt((strength * largestSquaredNorm(gradients, rowCount)) / (valueCount / rowCount));

  // A step that is replayed exactly gets the same noise, so the follower cannot average it away. A step that differs in
  // any way gets fresh noise, so the follower cannot cancel it by subtraction. The key covers the gradients too,
  // because a follower can change them through earlier steps.
  const contents = [...activations, ...gradients].map(({ data }) => bytesOf(data));
  const noise = gaussians(deriveKey(secret, 'label noise', strength, step, ...contents), valueCount);

  let used = 0;
  return gradients.map(({ shape, data }) => {
    const noisy = noise.subarray(used, (used += data.length));
    for (let i = 0; i < data.length; i++) noisy[i] = data[i] + deviation * noisy[i];
    return floatTensor(shape, noisy);
  });
}

function largestSquaredNorm(tensors: FloatTensor[], rowCount: number): number {
  let largest = 0;
  for (let row = 0; row < rowCount; row++) {
    let squaredNorm = 0;
    for (const { data } of tensors) {
      const width = data.length / rowCount;
      for (let i = row * width, end = i + width; i < end; i++) squaredNorm += data[i] * data[i];
    }
    largest = Math.max(largest, squaredNorm);
  }
  return largest;
}

const ZEROS = new Uint8Array(8192);

/** Standard normal numbers that follow from a 32-byte key, and cannot be predicted without it. */
function gaussians(key: Uint8Array, count: number): Float32Array {
  const keystream = createCipheriv('aes-256-ctr', key, ZEROS.subarray(0, 16));
  const values = new Float32Array(count + 1); // They come in pairs.
  let filled = 0;
  while (filled < count) {
    const words = arrayOf('int32', keystream.update(ZEROS)) as Int32Array;
    // Marsaglia's polar method: a point drawn evenly from the unit disc gives two independent normals.
    for (let i = 0; i < words.length && filled < count; i += 2) {
      const x = (words[i] + 0.5) / 2 ** 31;
      const y = (words[i + 1] + 0.5) / 2 ** 31;
      const squaredRadius = x * x + y * y;
      if (squaredRadius >= 1) continue;
      const scale = Math.sqrt((-2 * Math.log(squaredRadius)) / squaredRadius);
      values[filled++] = x * scale;
      values[filled++] = y * scale;
    }
  }
  return values.subarray(0, count);
}
