// What follows the last step: the tensors that the partner expects then, and the close.
import { FedbridgeError, invalidArgument, toFedbridgeError } from '../core/errors.js';
import { elementCount, floatTensor, formatShape, joined } from '../core/tensor.js';
import type { Tensors } from '../core/tensor.js';
import { quoted, wildcardPattern } from '../core/text.js';
import type { Bridge } from '../link/connect.js';
import type { Model } from '../onnx/format/messages.js';
import { dtypeOf, floatsOf } from '../onnx/format/tensors.js';

const SPEC = /^(?<name>[^=]+?)(?:=(?<parameters>.+?))?(?::(?<shape>\d+(?:x\d+)+))?$/;
/** Once no step is left, a peer that cannot be reached for this long has ended. */
const GONE_AFTER_MS = 5000;
const LOOK_EVERY_MS = 250;

/**
 * The tensors that `--send-at-end` names, each as `NAME[=PARAMETERS][:SHAPE]`. Several parameters are stacked, and those
 * that one wildcard matches go in the order of the numbers in their names.
 */
export function lastTensors(specs: readonly string[], { graph }: Model): Tensors {
  const parameters = new Map(
    graph.initializers.filter(({ dataType }) => dtypeOf(dataType) === 'float32').map((one) => [one.name ?? '', one]),
  );
  const entries = specs.map((spec) => {
    const refuse = (why: string): Error => invalidArgument(`--send-at-end ${quoted(spec)}: ${why}.`);
    const { name, parameters: patterns = name, shape: givenShape } = SPEC.exec(spec)?.groups ?? {};
    if (!name) throw refuse('it must be NAME=PARAMETER');
    const chosen = patterns.split(',').flatMap((pattern) => {
      const matcher = wildcardPattern(pattern.trim());
      const found = [...parameters].filter(([parameter]) => matcher.test(parameter));
      if (found.length === 0)
        throw refuse(`the model has no float32 parameter ${quoted(pattern)}. fedbridge inspect lists them`);
      return found.sort(([one], [other]) => one.localeCompare(other, 'en', { numeric: true })).map(([, one]) => one);
    });
    const [{ dims }] = chosen;
    if (chosen.some((one) => formatShape(one.dims) !== formatShape(dims)))
      throw refuse('parameters of different shapes cannot be stacked');
    const data = joined(chosen.map((one) => floatsOf(one)));
    const shape = givenShape?.split('x').map(Number) ?? (chosen.length > 1 ? [chosen.length, ...dims] : dims);
    if (elementCount(shape) !== data.length) throw refuse(`${data.length} values do not fill ${formatShape(shape)}`);
    return [name, floatTensor(shape, data)] as const;
  });
  if (new Set(entries.map(([name]) => name)).size < entries.length)
    throw invalidArgument('--send-at-end gives one name twice. List the parameters as NAME=A,B.');
  return Object.fromEntries(entries);
}

/** Sends the last tensors and closes. If the peer fails instead of closing, this resolves to what was seen of it. */
export async function closeAfterLastStep(bridge: Bridge, tensors: Tensors): Promise<string | undefined> {
  let reachedAtMs = performance.now();
  const watch = setInterval(() => {
    if (!bridge.state().isUnreachable) reachedAtMs = performance.now();
    else if (performance.now() - reachedAtMs > GONE_AFTER_MS)
      void bridge.fail(new FedbridgeError('PEER_LOST', 'it went away without closing'));
  }, LOOK_EVERY_MS);
  try {
    for (const [name, tensor] of Object.entries(tensors)) await bridge.send(name, tensor);
    return void (await bridge.close());
  } catch (caught) {
    const { code, message } = toFedbridgeError(caught);
    if (code !== 'PEER_LOST' && code !== 'RECEIVE_TIMEOUT') throw caught;
    return message.replace(/^Lost the \w+: /, '').split(/\.( |$)/)[0];
  } finally {
    clearInterval(watch);
  }
}
