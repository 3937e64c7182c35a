// LSTM, GRU and RNN, by backpropagation through time. The gates of all steps are recomputed at once from the hidden
// states, so the Scan that walks back through the steps has little more to do than one product a step.
import type { Node } from '../../format/messages.js';
import { textsAttribute, numberAttribute, operatorOf, textAttribute } from '../../format/nodes.js';
import { range } from '../../format/shapes.js';
import type { BackwardBuilder, Rule } from './backward-builder.js';

/** One direction of a layer. Values for every step are [steps, batch, width]. */
interface Direction {
  node: Node;
  hiddenSize: number;
  isReversed: boolean;
  /** The hidden state before and after each step. */
  before: string;
  after: string;
  /** The inputs' and the hidden states' parts of the gates, each with its bias. */
  fromInput: string;
  fromHidden: string;
  /** [gates * hiddenSize, hiddenSize] */
  recurrentWeights: string;
  initialCell: string;
  /** 1 for a step within its sequence's length and 0 past it; undefined if all sequences are whole. */
  isLive: string | undefined;
}

/** How to take the gradients of the states one step back. */
interface Cell {
  /** Values for every step, of which `step` gets one step's. */
  factors: string[];
  /** Returns the gradients of the earlier states, and then those of `fromInput` and, if it differs, `fromHidden`. */
  step(stateGrads: string[], factors: string[]): string[];
  /** What the candidate's recurrent weights multiply, if that is not `before`. */
  candidateInput?: string;
}

const gatesOf = (b: BackwardBuilder, value: string, count: number, size: number): string[] =>
  range(count).map((gate) => b.slice(value, -1, gate * size, size));
const join = (b: BackwardBuilder, ...parts: string[]): string => b.op('Concat', parts, { axis: -1 });
const sigmoidSlope = (b: BackwardBuilder, y: string): string => b.mul(y, b.sub(1, y));
const tanhSlope = (b: BackwardBuilder, y: string): string => b.sub(1, b.mul(y, y));

/** Each step's value of the step before it, and `first` for the first. */
function shifted(b: BackwardBuilder, values: string, first: string, isReversed: boolean): string {
  const start = b.op('Unsqueeze', [first, [0]]);
  const parts = isReversed ? [b.slice(values, 0, 1, 2 ** 31), start] : [start, b.slice(values, 0, 0, -1)];
  return b.op('Concat', parts, { axis: 0 });
}

function lstm(b: BackwardBuilder, direction: Direction): Cell {
  const { hiddenSize, isReversed, isLive, initialCell, recurrentWeights } = direction;
  const gates = gatesOf(b, b.add(direction.fromInput, direction.fromHidden), 4, hiddenSize);
  const [input, output, forget, candidate] = gates.map((gate, at) => b.op(at < 3 ? 'Sigmoid' : 'Tanh', [gate]));
  // Past the end of its sequence, a cell keeps its value.
  const kept = isLive ? b.add(b.mul(forget, isLive), b.sub(1, isLive)) : forget;
  const added = b.mul(input, candidate, isLive ?? 1);
  const [, cells] = b.scan([initialCell], [kept, added], isReversed, ([cell], [keep, add]) => {
    const next = b.add(b.mul(cell, keep), add);
    return [next, next];
  });
  const squashed = b.op('Tanh', [cells]);
  const gateSlopes = join(
    b,
    b.mul(candidate, sigmoidSlope(b, input)),
    b.mul(squashed, sigmoidSlope(b, output)),
    b.mul(shifted(b, cells, initialCell, isReversed), sigmoidSlope(b, forget)),
    b.mul(input, tanhSlope(b, candidate)),
  );
  return {
    factors: [b.mul(gateSlopes, isLive ?? 1), b.mul(output, tanhSlope(b, squashed)), kept],
    step([dHidden, dLaterCell], [slopes, cellSlope, keep]) {
      const dCell = b.add(dLaterCell, b.mul(dHidden, cellSlope));
      const dGates = b.mul(join(b, dCell, dHidden, dCell, dCell), slopes);
      return [b.op('MatMul', [dGates, recurrentWeights]), b.mul(dCell, keep), dGates];
    },
  };
}

function gru(b: BackwardBuilder, direction: Direction): Cell {
  const { node, hiddenSize, before, recurrentWeights } = direction;
  const [ofInput, ofHidden] = [direction.fromInput, direction.fromHidden].map((part) =>
    gatesOf(b, part, 3, hiddenSize),
  );
  const [update, reset] = [0, 1].map((gate) => b.op('Sigmoid', [b.add(ofInput[gate], ofHidden[gate])]));
  const factorsWith = (hiddenPart: string): string[] => {
    const candidate = b.op('Tanh', [b.add(ofInput[2], hiddenPart)]);
    const updateSlope = b.mul(b.sub(before, candidate), sigmoidSlope(b, update));
    return [update, reset, updateSlope, b.mul(b.sub(1, update), tanhSlope(b, candidate))];
  };
  // PyTorch applies the reset gate after the candidate's product. ONNX's default is to apply it before.
  if (numberAttribute(node, 'linear_before_reset', 0)) {
    return {
      factors: [...factorsWith(b.mul(reset, ofHidden[2])), b.mul(ofHidden[2], sigmoidSlope(b, reset))],
      step([dHidden], [z, r, updateSlope, candidateSlope, resetSlope]) {
        const dCandidate = b.mul(dHidden, candidateSlope);
        const dGates = join(b, b.mul(dHidden, updateSlope), b.mul(dCandidate, resetSlope));
        const dFromHidden = join(b, dGates, b.mul(dCandidate, r));
        const dEarlier = b.add(b.op('MatMul', [dFromHidden, recurrentWeights]), b.mul(dHidden, z));
        return [dEarlier, join(b, dGates, dCandidate), dFromHidden];
      },
    };
  }
  const gateWeights = b.slice(recurrentWeights, 0, 0, 2 * hiddenSize);
  const candidateWeights = b.slice(recurrentWeights, 0, 2 * hiddenSize, hiddenSize);
  const candidateInput = b.mul(reset, before);
  const correction = b.op('MatMul', [b.sub(candidateInput, before), b.transpose(candidateWeights, [1, 0])]);
  return {
    candidateInput,
    factors: [...factorsWith(b.add(ofHidden[2], correction)), b.mul(before, sigmoidSlope(b, reset))],
    step([dHidden], [z, r, updateSlope, candidateSlope, resetSlope]) {
      const dCandidate = b.mul(dHidden, candidateSlope);
      const dInput = b.op('MatMul', [dCandidate, candidateWeights]);
      const dGates = join(b, b.mul(dHidden, updateSlope), b.mul(dInput, resetSlope));
      const dEarlier = b.op('Sum', [b.op('MatMul', [dGates, gateWeights]), b.mul(dInput, r), b.mul(dHidden, z)]);
      return [dEarlier, join(b, dGates, dCandidate)];
    },
  };
}

function rnn(b: BackwardBuilder, { node, after, recurrentWeights }: Direction): Cell {
  const isRelu = textsAttribute(node, 'activations')[0] === 'Relu';
  return {
    factors: [isRelu ? b.mask('Greater', after, 0) : tanhSlope(b, after)],
    step([dHidden], [slope]) {
      const dGate = b.mul(dHidden, slope);
      return [b.op('MatMul', [dGate, recurrentWeights]), dGate];
    },
  };
}

const CELLS = {
  LSTM: { makeCell: lstm, stateCount: 2, activations: /^(SigmoidTanhTanh)*$/ },
  GRU: { makeCell: gru, stateCount: 1, activations: /^(SigmoidTanh)*$/ },
  RNN: { makeCell: rnn, stateCount: 1, activations: /^((Tanh)*|(Relu)*)$/ },
};

const cellTypeOf = (node: Node): (typeof CELLS)['LSTM'] => CELLS[operatorOf(node) as keyof typeof CELLS];

/** False for the forms that PyTorch does not have: peepholes, clipping, coupled gates and other activations. */
export function isPlainRecurrence(node: Node): boolean {
  const hasOption = ['clip', 'input_forget', 'layout'].some((name) => numberAttribute(node, name, 0) !== 0);
  return (
    !hasOption && !node.inputs[7] && cellTypeOf(node).activations.test(textsAttribute(node, 'activations').join(''))
  );
}

/** The gradients of X, W, R and B and of the initial states, for the direction `index`. `y` holds all hidden states. */
function backThroughTime(
  b: BackwardBuilder,
  node: Node,
  index: number,
  y: string,
  outputGrads: (string | undefined)[],
): string[] {
  const [x, weights, recurrent, biases, lengths, ...initialStates] = node.inputs;
  const { makeCell, stateCount } = cellTypeOf(node);
  const [steps] = b.shape(x);
  const [, gateWidth, hiddenSize] = b.shape(recurrent);
  const isReversed = index === 1 || textAttribute(node, 'direction', 'forward') === 'reverse';
  const own = (value: string, axis = 0): string => b.op('Squeeze', [b.slice(value, axis, index, 1), [axis]]);
  const zeroState = b.op('Expand', [
    0,
    b.op('Concat', [b.op('Shape', [x], { start: 1, end: 2 }), [hiddenSize]], { axis: 0 }),
  ]);
  const statesOf = (names: (string | undefined)[]): string[] =>
    range(stateCount).map((slot) => (names[slot] ? own(names[slot]) : zeroState));

  const [initialHidden, initialCell] = statesOf(initialStates);
  const positions = b.constant([steps, 1, 1], Float32Array.from(range(steps)));
  const isLive = lengths ? b.mask('Less', positions, b.reshape(b.toFloat(lengths), [b.shape(x)[1], 1])) : undefined;
  const after = own(y, 1);
  let before = shifted(b, after, initialHidden, isReversed);
  // A reversed sequence starts at its own length, and `y` is zero past that.
  if (isLive && isReversed) {
    const isFirst = b.sub(isLive, shifted(b, isLive, b.zeros([b.shape(x)[1], 1]), true));
    before = b.add(before, b.mul(isFirst, b.mask('Less', positions, steps - 1), initialHidden));
  }
  const [inputWeights, recurrentWeights] = [own(weights), own(recurrent)];
  const linear = (value: string, matrix: string, half: number): string => {
    const product = b.op('MatMul', [value, b.transpose(matrix, [1, 0])]);
    return biases ? b.add(product, b.slice(own(biases), 0, half * gateWidth, gateWidth)) : product;
  };
  const [fromInput, fromHidden] = [linear(x, inputWeights, 0), linear(before, recurrentWeights, 1)];
  const cell = makeCell(b, {
    node,
    hiddenSize,
    isReversed,
    before,
    after,
    fromInput,
    fromHidden,
    recurrentWeights,
    initialCell,
    isLive,
  });

  const dy = outputGrads[0] && b.mul(own(outputGrads[0], 1), isLive ?? 1);
  const perStep = [...cell.factors, ...[dy, isLive].filter((value) => value !== undefined)];
  const scanned = b.scan(statesOf(outputGrads.slice(1)), perStep, !isReversed, ([dLater, ...dCell], values) => {
    const dHidden = dy ? b.add(dLater, values[cell.factors.length]) : dLater;
    if (!isLive) return cell.step([dHidden, ...dCell], values);
    // A step past the end only passes the gradient on.
    const dLive = b.mul(dHidden, values[values.length - 1]);
    const [dEarlier, ...rest] = cell.step([dLive, ...dCell], values);
    return [b.add(dEarlier, b.sub(dHidden, dLive)), ...rest];
  });

  const [dFromInput, dFromHidden = dFromInput] = scanned.slice(stateCount);
  const rows = (value: string): string => b.op('Flatten', [value], { axis: 2 });
  const outerSum = (gradient: string, value: string): string =>
    b.op('Gemm', [rows(gradient), rows(value)], { transA: 1 });
  const dRecurrent = cell.candidateInput
    ? [
        outerSum(b.slice(dFromHidden, 2, 0, 2 * hiddenSize), before),
        outerSum(b.slice(dFromHidden, 2, 2 * hiddenSize, hiddenSize), cell.candidateInput),
      ]
    : [outerSum(dFromHidden, before)];
  return [
    b.op('MatMul', [dFromInput, inputWeights]),
    outerSum(dFromInput, x),
    b.op('Concat', dRecurrent, { axis: 0 }),
    join(b, ...[dFromInput, dFromHidden].map((value) => b.sumRows(rows(value)))),
    ...scanned.slice(0, stateCount),
  ];
}

const recurrence: Rule = (b, { node, outputGrads }) => {
  // A file may leave out the hidden states of all steps, if it uses only the last.
  const y = node.outputs[0] || b.freshName();
  if (!node.outputs[0]) b.nodes.push({ ...node, name: undefined, outputs: [y] });
  const directions = range(b.shape(node.inputs[1])[0]).map((index) => backThroughTime(b, node, index, y, outputGrads));
  const [dx, ...stacked] = directions[0].map((_, slot) => {
    const parts = directions.map((gradients) => gradients[slot]);
    return slot === 0
      ? b.op('Sum', parts)
      : b.op(
          'Concat',
          parts.map((part) => b.op('Unsqueeze', [part, [0]])),
          { axis: 0 },
        );
  });
  // The lengths, which have no gradient, stand between the biases and the initial states.
  return [dx, ...stacked.slice(0, 3), undefined, ...stacked.slice(3)];
};

export const RECURRENT_RULES: Record<string, Rule> = { LSTM: recurrence, GRU: recurrence, RNN: recurrence };
