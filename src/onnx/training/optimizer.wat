;; The optimizers' updates, as PyTorch defines them, four float32 values at a time. `npm run build` assembles this.
;; $w, $g, $m and $v are the addresses of the weights, their gradients and the two moments.
;; $bytes is the length of each, a positive multiple of 16.
;; Every update first takes the gradient as $scale * g + $decay * w: clipping, then weight decay.
;; Values that fade towards zero are set to zero below 1e-30, since arithmetic on denormals is many times slower.
(module
  (import "host" "memory" (memory 1))

  (func (export "sgd")
    (param $w i32) (param $g i32) (param $bytes i32) (param $scale f32) (param $decay f32) (param $rate f32)
    (local $at i32) (local $weight v128) (local $gradient v128)
    (loop $next
      (local.set $weight (v128.load (i32.add (local.get $w) (local.get $at))))
      (local.set $gradient (f32x4.add
        (f32x4.mul (v128.load (i32.add (local.get $g) (local.get $at))) (f32x4.splat (local.get $scale)))
        (f32x4.mul (local.get $weight) (f32x4.splat (local.get $decay)))))
      (local.set $weight (f32x4.sub (local.get $weight)
        (f32x4.mul (local.get $gradient) (f32x4.splat (local.get $rate)))))
      (v128.store (i32.add (local.get $w) (local.get $at)) (v128.andnot (local.get $weight)
        (f32x4.lt (f32x4.abs (local.get $weight)) (v128.const f32x4 1e-30 1e-30 1e-30 1e-30))))
      (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 16))) (local.get $bytes)))))

  (func (export "adagrad")
    (param $w i32) (param $g i32) (param $v i32) (param $bytes i32)
    (param $scale f32) (param $decay f32) (param $rate f32)
    (local $at i32) (local $weight v128) (local $gradient v128) (local $second v128)
    (loop $next
      (local.set $weight (v128.load (i32.add (local.get $w) (local.get $at))))
      (local.set $gradient (f32x4.add
        (f32x4.mul (v128.load (i32.add (local.get $g) (local.get $at))) (f32x4.splat (local.get $scale)))
        (f32x4.mul (local.get $weight) (f32x4.splat (local.get $decay)))))
      (local.set $second (f32x4.add
        (v128.load (i32.add (local.get $v) (local.get $at)))
        (f32x4.mul (local.get $gradient) (local.get $gradient))))
      (v128.store (i32.add (local.get $v) (local.get $at)) (local.get $second))
      (local.set $weight (f32x4.sub (local.get $weight) (f32x4.div
        (f32x4.mul (local.get $gradient) (f32x4.splat (local.get $rate)))
        (f32x4.add (f32x4.sqrt (local.get $second)) (v128.const f32x4 1e-10 1e-10 1e-10 1e-10)))))
      (v128.store (i32.add (local.get $w) (local.get $at)) (v128.andnot (local.get $weight)
        (f32x4.lt (f32x4.abs (local.get $weight)) (v128.const f32x4 1e-30 1e-30 1e-30 1e-30))))
      (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 16))) (local.get $bytes)))))

  ;; $rate includes the first moment's bias correction, and $unbias is the second's, as a factor on its square root.
  ;; $shrink multiplies the weights: AdamW's decay.
  (func (export "adam")
    (param $w i32) (param $g i32) (param $m i32) (param $v i32) (param $bytes i32)
    (param $scale f32) (param $decay f32) (param $rate f32) (param $unbias f32) (param $shrink f32)
    (local $at i32) (local $weight v128) (local $gradient v128) (local $first v128) (local $second v128)
    (local $tiny v128)
    (local.set $tiny (v128.const f32x4 1e-30 1e-30 1e-30 1e-30))
    (loop $next
      (local.set $weight (v128.load (i32.add (local.get $w) (local.get $at))))
      (local.set $gradient (f32x4.add
        (f32x4.mul (v128.load (i32.add (local.get $g) (local.get $at))) (f32x4.splat (local.get $scale)))
        (f32x4.mul (local.get $weight) (f32x4.splat (local.get $decay)))))

      (local.set $first (v128.load (i32.add (local.get $m) (local.get $at))))
      (local.set $first (f32x4.add (local.get $first)
        (f32x4.mul (f32x4.sub (local.get $gradient) (local.get $first)) (v128.const f32x4 0.1 0.1 0.1 0.1))))
      (v128.store (i32.add (local.get $m) (local.get $at))
        (v128.andnot (local.get $first) (f32x4.lt (f32x4.abs (local.get $first)) (local.get $tiny))))

      (local.set $second (f32x4.add
        (f32x4.mul (v128.load (i32.add (local.get $v) (local.get $at))) (v128.const f32x4 0.999 0.999 0.999 0.999))
        (f32x4.mul
          (f32x4.mul (local.get $gradient) (v128.const f32x4 0.001 0.001 0.001 0.001))
          (local.get $gradient))))
      (v128.store (i32.add (local.get $v) (local.get $at))
        (v128.andnot (local.get $second) (f32x4.lt (local.get $second) (local.get $tiny))))

      (local.set $weight (f32x4.sub
        (f32x4.mul (local.get $weight) (f32x4.splat (local.get $shrink)))
        (f32x4.div
          (f32x4.mul (local.get $first) (f32x4.splat (local.get $rate)))
          (f32x4.add
            (f32x4.mul (f32x4.sqrt (local.get $second)) (f32x4.splat (local.get $unbias)))
            (v128.const f32x4 1e-8 1e-8 1e-8 1e-8)))))
      (v128.store (i32.add (local.get $w) (local.get $at))
        (v128.andnot (local.get $weight) (f32x4.lt (f32x4.abs (local.get $weight)) (local.get $tiny))))
      (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 16))) (local.get $bytes))))))
