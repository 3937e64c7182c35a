// The leak meter's sums, in float64 and two at a time. `gradients` is the address of `rowCount` rows of `width` float32
// values, `labels` of a float32 for each row, and `direction` of a float64 for each column.

function pairAt(floats: usize, index: usize): v128 {
  return f64x2.promote_low_f32x4(v128.load64_zero(floats + 4 * index));
}

function total(pair: v128): f64 {
  return f64x2.extract_lane(pair, 0) + f64x2.extract_lane(pair, 1);
}

/** Adds the rows whose label is above 0 to `direction`. */
export function addPositiveRows(gradients: usize, rowCount: usize, width: usize, labels: usize, direction: usize): void {
  for (let row: usize = 0; row < rowCount; row++, gradients += 4 * width) {
    if (!(load<f32>(labels + 4 * row) > 0)) continue;
    let i: usize = 0;
    for (; i + 2 <= width; i += 2) {
      v128.store(direction + 8 * i, f64x2.add(v128.load(direction + 8 * i), inline.always(pairAt(gradients, i))));
    }
    if (i < width) store<f64>(direction + 8 * i, load<f64>(direction + 8 * i) + load<f32>(gradients + 4 * i));
  }
}

/** `sums` has two float64 values for each row. Adds the row's squared norm to one, and its product with `direction` to the other. */
export function addProducts(gradients: usize, rowCount: usize, width: usize, direction: usize, sums: usize): void {
  for (let row: usize = 0; row < rowCount; row++, gradients += 4 * width, sums += 16) {
    let squares = f64x2.splat(0);
    let products = f64x2.splat(0);
    let i: usize = 0;
    for (; i + 2 <= width; i += 2) {
      const values = inline.always(pairAt(gradients, i));
      squares = f64x2.add(squares, f64x2.mul(values, values));
      products = f64x2.add(products, f64x2.mul(values, v128.load(direction + 8 * i)));
    }
    const last: f64 = i < width ? load<f32>(gradients + 4 * i) : 0;
    const lastProduct: f64 = i < width ? last * load<f64>(direction + 8 * i) : 0;
    store<f64>(sums, load<f64>(sums) + inline.always(total(squares)) + last * last);
    store<f64>(sums, load<f64>(sums, 8) + inline.always(total(products)) + lastProduct, 8);
  }
}
