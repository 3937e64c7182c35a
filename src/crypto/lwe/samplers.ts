// All the randomness of the scheme, but for the errors, which the kernel `addErrors` makes of random bytes.
import { createCipheriv, randomFillSync } from 'node:crypto';
import { DEGREE, POLYNOMIAL_WORDS, PRIMES, SECRET_BATCH_BYTES } from './parameters.js';

/** Four digits in base 3. */
const SECRET_BYTE_VALUES = 81;
const LARGEST_FAIR_BYTE = 3 * SECRET_BYTE_VALUES - 1;
const RESIDUE_MASKS = PRIMES.map((prime) => 2 ** Math.ceil(Math.log2(prime)) - 1);

/** An array that worker threads read without a copy. */
export function shared<Values>(
  Type: { new (buffer: SharedArrayBuffer): Values; BYTES_PER_ELEMENT: number },
  length: number,
): Values {
  return new Type(new SharedArrayBuffer(length * Type.BYTES_PER_ELEMENT));
}

/** Returns a function that gives the next words of the AES-256-CTR stream of a 32-byte key. */
function keyStream(key: Uint8Array): (wordCount: number) => Uint32Array {
  const cipher = createCipheriv('aes-256-ctr', key, new Uint8Array(16));
  return (wordCount) => new Uint32Array(new Uint8Array(cipher.update(new Uint8Array(4 * wordCount))).buffer);
}

/** Uniform polynomials that follow from a public seed, in transformed form, one after another. */
export function publicPolynomials(seed: Uint8Array, count: number): Uint32Array {
  const residues = shared(Uint32Array, count * POLYNOMIAL_WORDS);
  const nextWords = keyStream(seed);
  for (let filled = 0; filled < residues.length;) {
    const words = nextWords(POLYNOMIAL_WORDS);
    for (let i = 0; i < words.length && filled < residues.length; i++) {
      const residue = words[i] & RESIDUE_MASKS[filled & 3];
      if (residue < PRIMES[filled & 3]) residues[filled++] = residue;
    }
  }
  return residues;
}

/** Batches of 16 secrets, uniform on {-1, 0, 1}, from the system's generator. They must never be seeded or stored. */
export function freshSecrets(batchCount: number): Uint8Array {
  const secrets = shared(Uint8Array, batchCount * SECRET_BATCH_BYTES);
  const random = new Uint8Array(DEGREE);
  for (let filled = 0; filled < secrets.length;) {
    randomFillSync(random);
    for (let i = 0; i < random.length && filled < secrets.length; i++)
      if (random[i] <= LARGEST_FAIR_BYTE) secrets[filled++] = random[i] % SECRET_BYTE_VALUES;
  }
  return secrets;
}

/** Pairs of rounded Gaussian numbers that follow from a secret key (Box-Muller). None passes 6.8 deviations. */
export function gaussianPairs(key: Uint8Array, pairCount: number, deviation: number): Int32Array {
  const words = keyStream(key)(2 * pairCount);
  const noise = new Int32Array(words.length);
  for (let i = 0; i < words.length; i += 2) {
    const radius = deviation * Math.sqrt(-2 * Math.log((words[i] + 0.5) / 2 ** 32));
    const angle = (2 * Math.PI * words[i + 1]) / 2 ** 32;
    noise[i] = Math.round(radius * Math.cos(angle));
    noise[i + 1] = Math.round(radius * Math.sin(angle));
  }
  return noise;
}
