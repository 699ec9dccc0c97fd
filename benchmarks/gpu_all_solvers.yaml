# Every built-in solver for a GPU is a finalist here, so that each goes through qualification on the card.
devices: [gpu]
workloads:
  - {op: gemm, m: 256, n: 256, k: 512}
  - {op: gemm, m: 4, n: 512, k: 512}
  - {op: gemm, m: 4, n: 512, k: 512, dtype: float64}
  - {op: gemm, m: 256, n: 256, k: 512, tf32: true}
  - {op: gemm, m: 256, n: 256, k: 512, dtype: float16}
  - {op: gemm, m: 256, n: 256, k: 512, dtype: bfloat16}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1, groups: 32}
  - {op: conv, n: 2, c: 32, h: 5, w: 5, k: 32, r: 5, s: 5}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1, dtype: float16, layout: nhwc}
  - {op: conv, n: 2, c: 3, h: 32, w: 32, k: 32, r: 7, s: 7, pad: 3, stride: 2, dtype: bfloat16}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1, stride: 2, direction: backward_data}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1, direction: backward_weights, bias: true}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1, direction: backward_weights, groups: 32}
  - {op: conv, n: 2, c: 64, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1, direction: backward_weights, dtype: float16, layout: nhwc}
  - {op: pool_backward, fn: max, n: 2, c: 8, h: 28, w: 28, r: 3, s: 3, stride: 2, pad: 1}
  - {op: softmax_backward, n: 8, c: 1000}
  - {op: softmax_loss, n: 8, c: 1000}
  - {op: lrn_backward, n: 2, c: 16, h: 8, w: 8}
  - {op: pool, fn: max, n: 2, c: 8, h: 28, w: 28, r: 3, s: 3, stride: 2, pad: 1}
  - {op: pool, fn: avg, n: 2, c: 64, h: 7, w: 7, r: 7, s: 7}
  - {op: softmax, n: 8, c: 1000}
  - {op: pool, fn: max, n: 2, c: 64, h: 28, w: 28, r: 3, s: 3, stride: 2, pad: 1, channels_last: true, dtype: float16}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 7, s: 7, pad: 3, groups: 32, dtype: float16, layout: nhwc}
  - {op: conv, n: 2, c: 3, h: 64, w: 64, k: 32, r: 3, s: 3, pad: 1, stride: 2, dtype: float16, layout: nhwc}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1, groups: 32, dtype: float16, layout: nhwc}
  - {op: conv, n: 1, c: 64, h: 14, w: 14, k: 32, r: 1, s: 1, dtype: float16, layout: nhwc}
  - {op: gather, extent: 1000, count: 64, inner: 128}
  - {op: norm, n: 64, c: 768, scale: true, bias: true}
  - {op: reduce, fn: mean, shape: [8, 64, 200], axes: [2]}
  - {op: cumsum, n: 8, c: 100}
  - {op: attention, heads: 4, q_len: 200, width: 64}
  - {op: attention, heads: 4, q_len: 200, width: 128, causal: true, dtype: float16}
  - {op: attention, heads: 8, kv_heads: 2, q_len: 1, k_len: 500, width: 64, dtype: bfloat16}
  - {op: lrn, n: 2, c: 16, h: 8, w: 8}
  - {op: tensor_op, fn: add, shape: [64, 256], b_shape: [1, 256]}
  - {op: tensor_op, fn: mul, shape: [1, 1, 256], b_shape: [1, 64, 256], squash: true}
  - {op: elementwise, expression: "gelu(a + b)", shape: [64, 256], operands: {b: {strides: [1, 64]}}, dtype: float16}
  - {op: gemm, m: 256, n: 256, k: 512, dtype: float16, epilogue: "gelu(sum + bias) + residual"}
  - {op: conv, n: 2, c: 32, h: 14, w: 14, k: 32, r: 3, s: 3, pad: 1, dtype: float16, layout: nhwc, epilogue: "silu(sum) * scale + residual"}
solvers: [all, conv_convgemm]
search: {budget: 3, rounds: 1, finalists: 64}
timing: {budget_s: 0.005}
dispatch: {shapes: 0}
report:
  title: Every GPU solver
