import { expect } from 'vitest';
import { until } from '../support/cli.js';
import { connectParty } from '../support/pair.js';

const asTensor = (json) => {
  const data = Buffer.from(JSON.stringify(json));
  return { dtype: 'uint8', shape: [data.length], data };
};
const jsonIn = ({ data }) => JSON.parse(Buffer.from(data));

/**
 * A peer that streams what a test spells out, and uses none of our schemas. `heard` messages have their `tensors` beside
 * them, if there are any. `intercept` may deal with a message that comes at no fixed time, and then returns true.
 */
export async function scriptedPeer(options, handshake, intercept = () => false) {
  const bridge = await connectParty(options);
  await bridge.start();
  await bridge.send('handshake', asTensor(handshake));
  const theirs = jsonIn(await bridge.receive('handshake'));
  await bridge.commit();

  const [heard, tensors] = [[], []];
  const opened = bridge.openStream((name, tensor) => {
    if (name === 'tensor') return void tensors.push({ ...tensor, data: [...tensor.data] });
    const message = name === 'message' ? jsonIn(tensor) : { unknownName: name };
    if (!intercept(message, say)) heard.push({ ...message, ...(tensors.length > 0 && { tensors: tensors.splice(0) }) });
  });
  async function say(message, own = []) {
    const stream = await opened;
    await Promise.all([
      ...own.map((tensor) => stream.send('tensor', tensor)),
      stream.send('message', asTensor(message)),
    ]);
  }
  async function hear(expected) {
    const message = await until(
      () => heard.shift(),
      () => JSON.stringify(expected),
    );
    expect(message).toEqual(expected);
    return message;
  }
  await opened;
  return { handshake: theirs, runKey: bridge.peerRunKey, say, hear };
}
