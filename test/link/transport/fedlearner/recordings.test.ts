import { describe, expect, it } from 'vitest';
import { connectParty } from '../../../support/pair.js';
import { hex, recording } from './peer.js';
import { Replay } from './replay.js';

const ARRAYS = { DT_FLOAT: ['float32', Float32Array], DT_INT64: ['int64', BigInt64Array] };

function valueOf({ tensor, any_data: any }) {
  if (any) return { typeUrl: any.type_url, value: new Uint8Array(hex(any.value)) };
  const [dtype, Values] = ARRAYS[tensor.dtype];
  const data = new Values(tensor.float_val ?? new Uint8Array(hex(tensor.tensor_content)).buffer);
  return { dtype, shape: tensor.tensor_shape.dim.map(({ size }) => size), data };
}

/** Does through the library what the recorded party did, and checks all that the other sent. */
async function actAs(role, bridge, events) {
  const seen = new Set();
  const requests = events.filter(({ kind, decoded }) => kind === 'request' && decoded.payload);
  const firsts = requests.filter(({ direction, decoded }) => {
    const key = direction + decoded.payload_hex;
    return !seen.has(key) && seen.add(key);
  });
  const theirs = firsts.filter(({ direction }) => !direction.startsWith(role)).map(({ decoded }) => decoded.payload);
  for (const { decoded } of firsts.filter(({ direction }) => direction.startsWith(role))) {
    const { start, data, commit, block_id: blockId } = decoded.payload;
    if (start) await bridge.start();
    else if (data) await bridge[data.any_data ? 'sendAny' : 'send'](data.name, valueOf(data));
    else if (!commit) expect(await bridge.offerBlock(blockId)).toBe(blockId !== 'missing');
    else {
      for (const { data } of theirs.filter(({ data }) => data?.iter_id === commit.iter_id)) {
        expect(await bridge[data.any_data ? 'receiveAny' : 'receive'](data.name)).toEqual(valueOf(data));
      }
      await bridge.commit();
    }
  }
  for (const { block_id: id } of theirs.filter(({ block_id: id }) => id !== undefined && id !== 'missing')) {
    expect(await bridge.nextBlock()).toBe(id || undefined);
  }
  await bridge.close();
}

/** Fedlearner writes one element as a typed list, and we write `tensor_content`. */
const asContent = (payloadHex) => payloadHex.replace(/(1208120208011202080)12a04/, '$112204');

describe.each(['transcript', 'transcript-resend', 'transcript-training'])('%s', (name) => {
  it.each(['leader', 'follower'])('is reproduced, byte for byte, with us as the %s', async (role) => {
    const replay = await Replay.listen(name, role);
    const options = replay.peer.partyOptions({ role, token: replay.peer.token, acceptBlock: (id) => id !== 'missing' });
    const connecting = connectParty(options);
    await Promise.all([replay.play(), connecting.then((bridge) => actAs(role, bridge, recording(name).events))]);

    const expected = replay.expected.map(({ payloadHex }) => asContent(payloadHex));
    expect(replay.sent.map(({ payloadHex }) => payloadHex)).toEqual(expected);
    const duplicates = name === 'transcript-resend' && role === 'follower' ? 3 : 0;
    expect((await connecting).state()).toMatchObject({ protocol: 'fedlearner', state: 'DONE', duplicates });
  });
});
