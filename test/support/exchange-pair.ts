import { Random } from '../../src/core/random.js';

/**
 * Two Exchanges joined in memory, as strict as a bridge: a name once an iteration, and no receive after the peer has
 * committed without sending. `tamper(from, name, tensor)` may return a replacement for a tensor on its way.
 */
export function exchangePair(tamper = (_from, _name, tensor) => tensor) {
  const sent = [];
  const iterations = { leader: [], follower: [] };
  let changed = deferred();
  const notify = () => {
    changed.resolve();
    changed = deferred();
  };

  function end(role, peerRole) {
    const own = iterations[role];
    const current = () => {
      if (!own.at(-1)?.isOpen) throw new Error('No iteration is open.');
      return own.at(-1);
    };
    return {
      async start() {
        if (own.at(-1)?.isOpen) throw new Error('An iteration is already open.');
        own.push({ isOpen: true, tensors: new Map() });
      },
      async send(name, tensor) {
        if (current().tensors.has(name)) throw new Error(`${name} was sent twice.`);
        const copy = { ...tensor, data: tensor.data.constructor.from(tensor.data) };
        sent.push({ from: role, name, tensor: copy });
        current().tensors.set(name, tamper(role, name, copy) ?? copy);
        notify();
      },
      async receive(name) {
        for (const index = own.indexOf(current()); ; await changed.promise) {
          const theirs = iterations[peerRole][index];
          if (theirs?.tensors.has(name)) return theirs.tensors.get(name);
          if (theirs && !theirs.isOpen) throw new Error(`${name} was not sent.`);
        }
      },
      async commit() {
        current().isOpen = false;
        notify();
      },
    };
  }
  return { leader: end('leader', 'follower'), follower: end('follower', 'leader'), sent, iterations };
}

function deferred() {
  let resolve;
  const promise = new Promise((settle) => (resolve = settle));
  return { promise, resolve };
}

/** A well-formed tensor that differs from this one in its length, its dtype, its shape or some of its bytes. */
export function mangled({ dtype, data }, seed) {
  const draw = new Random('mangled', seed);
  const vector = (values, type = dtype) => ({ dtype: type, shape: [values.length], data: values });
  const overwritten = (value) => {
    const copy = data.slice();
    const bytes = new Uint8Array(copy.buffer);
    for (let left = 1 + draw.below(4); left > 0; left--) bytes[draw.below(bytes.length)] = value();
    return vector(copy);
  };
  const ways = [
    () => vector(data.slice(0, draw.below(data.length))),
    () => vector(data.constructor.from({ length: data.length + 1 + draw.below(16) }, (_, i) => data[i] ?? 0)),
    () => vector(Float32Array.from(data), 'float32'),
    () => vector([Uint8Array.from(data)], 'string'),
    () => ({ dtype, shape: [1, data.length], data }),
    () => overwritten(() => draw.below(256)),
    () => overwritten(() => 255),
    () => overwritten(() => '0123456789-'.charCodeAt(draw.below(11))),
  ];
  return ways[draw.below(ways.length)]();
}
