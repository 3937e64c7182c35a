import { elementCount } from '../../../core/tensor.js';
import { numberAttribute, textAttribute } from '../../format/nodes.js';
import { range, sameShape, type Shape } from '../../format/shapes.js';
import type { Rule } from './backward-builder.js';

const gemm: Rule = (b, { node, y, dy }) => {
  const [left, right, bias] = node.inputs;
  const [transA, transB] = [numberAttribute(node, 'transA', 0), numberAttribute(node, 'transB', 0)];
  const alpha = { float: numberAttribute(node, 'alpha', 1) };
  const product = (p: string, isPTransposed: number | boolean, q: string, isQTransposed: number | boolean): string =>
    b.op('Gemm', [p, q], { alpha, transA: Number(isPTransposed), transB: Number(isQTransposed) });
  return [
    transA ? product(right, transB, dy, true) : product(dy, false, right, !transB),
    transB ? product(dy, true, left, transA) : product(left, !transA, dy, false),
    bias && b.mul(b.unbroadcast(dy, b.shape(y), b.shape(bias)), numberAttribute(node, 'beta', 1)),
  ];
};

const matMul: Rule = (b, { node, y, dy }) => {
  const [left, right] = node.inputs;
  const [leftShape, rightShape] = [b.shape(left), b.shape(right)];
  const view = (value: string, from: Shape, to: Shape): string => (sameShape(from, to) ? value : b.reshape(value, to));
  if (rightShape.length === 2) {
    // A weight matrix: one product over all rows, instead of one for each batch and a sum.
    const rows = elementCount(leftShape.slice(0, -1));
    const flatShape = [rows, rightShape[0]];
    const flatDy = view(dy, b.shape(y), [rows, rightShape[1]]);
    return [
      view(b.op('Gemm', [flatDy, right], { transB: 1 }), flatShape, leftShape),
      b.op('Gemm', [view(left, leftShape, flatShape), flatDy], { transA: 1 }),
    ];
  }
  const leftMatrix = leftShape.length === 1 ? [1, ...leftShape] : leftShape;
  const rightMatrix = rightShape.length === 1 ? [...rightShape, 1] : rightShape;
  const batch = b.shape(y).slice(0, Math.max(leftMatrix.length, rightMatrix.length) - 2);
  const matrixDy = view(dy, b.shape(y), [...batch, leftMatrix[leftMatrix.length - 2], ...rightMatrix.slice(-1)]);
  const transposed = (value: string, matrix: Shape): string =>
    b.transpose(view(value, b.shape(value), matrix), [
      ...range(matrix.length - 2),
      matrix.length - 1,
      matrix.length - 2,
    ]);
  const gradient = (factors: string[], matrix: Shape, shape: Shape): string =>
    view(b.unbroadcast(b.op('MatMul', factors), [...batch, ...matrix.slice(-2)], matrix), matrix, shape);
  return [
    gradient([matrixDy, transposed(right, rightMatrix)], leftMatrix, leftShape),
    gradient([transposed(left, leftMatrix), matrixDy], rightMatrix, rightShape),
  ];
};

const LETTERS = [...'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ'];

/** The letters of each operand and of the result, with any ellipsis and an implicit result written out. */
export function einsumTerms(equation: string, ranks: number[]): { operands: string[][]; result: string[] } {
  const [left, right] = equation.replaceAll(' ', '').split('->') as [string, string?];
  const terms = left.split(',');
  const hidden = terms.map((term, slot) => ranks[slot] - term.replace('...', '').length);
  const spare = LETTERS.filter((letter) => !equation.includes(letter)).slice(0, Math.max(...hidden));
  const spell = (term: string, count: number): string[] => [
    ...term.replace('...', spare.slice(spare.length - count).join('')),
  ];
  const usedOnce = LETTERS.filter((letter) => left.split(letter).length === 2).sort();
  return {
    operands: terms.map((term, slot) => spell(term, hidden[slot])),
    result: spell(right ?? `...${usedOnce.join('')}`, spare.length),
  };
}

const einsum: Rule = (b, { node, dy }) => {
  const shapes = node.inputs.map((name) => b.shape(name));
  const ranks = shapes.map((shape) => shape.length);
  const { operands, result } = einsumTerms(textAttribute(node, 'equation', ''), ranks);
  const sizeIn = (slot: number, letter: string): number => shapes[slot][operands[slot].indexOf(letter)] ?? 1;
  return operands.map((letters, slot) => {
    const others = [result, ...operands.toSpliced(slot, 1)].map((term) => term.join(''));
    const kept = letters.filter((letter, axis) => shapes[slot][axis] !== 1 && others.join().includes(letter));
    const equation = `${others.join()}->${kept.join('')}`;
    const summed = b.op('Einsum', [dy, ...node.inputs.toSpliced(slot, 1)], { equation });
    const keptShape = letters.map((letter) => {
      if (!kept.includes(letter)) return 1;
      const isFull =
        result.includes(letter) || operands.some((_, other) => other !== slot && sizeIn(other, letter) > 1);
      return isFull ? sizeIn(slot, letter) : 1;
    });
    return b.op('Expand', [b.reshape(summed, keptShape), shapes[slot]]);
  });
};

export const PRODUCT_RULES: Record<string, Rule> = { Gemm: gemm, MatMul: matMul, Einsum: einsum };
