/** The pieces end to end, in a new array. */
export function concatenated<Values extends Int32Array | Float32Array>(
  Type: new (length: number) => Values,
  pieces: readonly ArrayLike<number>[],
): Values {
  const whole = new Type(pieces.reduce((sum, { length }) => sum + length, 0));
  let at = 0;
  for (const piece of pieces) {
    whole.set(piece, at);
    at += piece.length;
  }
  return whole;
}

export function joined(pieces: readonly Float32Array[]): Float32Array {
  return concatenated(Float32Array, pieces);
}
