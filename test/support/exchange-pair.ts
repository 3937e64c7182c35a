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
