// The optimizers' updates, as PyTorch defines them, four float32 values at a time.
// `w`, `g`, `m` and `v` are the addresses of the weights, their gradients and the two moments, each `bytes` long.

/** Arithmetic on denormal numbers is many times slower, so values that fade towards zero are set to zero. */
function flushed(values: v128): v128 {
  return v128.andnot(values, f32x4.lt(f32x4.abs(values), f32x4.splat(1e-30)));
}

function times(values: v128, factor: f32): v128 {
  return f32x4.mul(values, f32x4.splat(factor));
}

/** The gradient after clipping by `scale`, with weight decay added. */
function gradientAt(w: usize, g: usize, scale: f32, decay: f32): v128 {
  return f32x4.add(times(v128.load(g), scale), times(v128.load(w), decay));
}

export function sgd(w: usize, g: usize, bytes: usize, scale: f32, decay: f32, rate: f32): void {
  for (let at: usize = 0; at < bytes; at += 16) {
    const change = times(gradientAt(w + at, g + at, scale, decay), rate);
    v128.store(w + at, flushed(f32x4.sub(v128.load(w + at), change)));
  }
}

export function adagrad(w: usize, g: usize, v: usize, bytes: usize, scale: f32, decay: f32, rate: f32): void {
  for (let at: usize = 0; at < bytes; at += 16) {
    const gradient = gradientAt(w + at, g + at, scale, decay);
    const second = f32x4.add(v128.load(v + at), f32x4.mul(gradient, gradient));
    const change = f32x4.div(times(gradient, rate), f32x4.add(f32x4.sqrt(second), f32x4.splat(1e-10)));
    v128.store(v + at, second);
    v128.store(w + at, flushed(f32x4.sub(v128.load(w + at), change)));
  }
}

/**
 * `rate` includes the first moment's bias correction, and `unbias` is the second's, as a factor on its square root.
 * `shrink` multiplies the weights, which is AdamW's decay.
 */
// prettier-ignore
export function adam(
  w: usize, g: usize, m: usize, v: usize, bytes: usize, scale: f32, decay: f32, rate: f32, unbias: f32, shrink: f32,
): void {
  for (let at: usize = 0; at < bytes; at += 16) {
    const gradient = gradientAt(w + at, g + at, scale, decay);
    const first = f32x4.add(v128.load(m + at), times(f32x4.sub(gradient, v128.load(m + at)), 0.1));
    const second = f32x4.add(times(v128.load(v + at), 0.999), f32x4.mul(times(gradient, 0.001), gradient));
    const change = f32x4.div(times(first, rate), f32x4.add(times(f32x4.sqrt(second), unbias), f32x4.splat(1e-8)));
    v128.store(m + at, flushed(first));
    v128.store(v + at, flushed(second));
    v128.store(w + at, flushed(f32x4.sub(times(v128.load(w + at), shrink), change)));
  }
}
