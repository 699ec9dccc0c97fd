# Layers of BERT-base and EfficientNet, each with its epilogue and without.
devices: [gpu]
workloads:
  - {op: gemm, m: 8192, n: 3072, k: 768, dtype: float16}
  - {op: gemm, m: 8192, n: 3072, k: 768, dtype: float16, epilogue: "gelu(sum + bias)"}
  - {op: gemm, m: 8192, n: 768, k: 3072, dtype: float16}
  - {op: gemm, m: 8192, n: 768, k: 3072, dtype: float16, epilogue: "sum + bias + residual"}
  - {op: gemm, m: 8192, n: 3072, k: 768}
  - {op: gemm, m: 8192, n: 3072, k: 768, epilogue: "gelu(sum + bias)"}
  - {op: conv, n: 64, c: 112, h: 14, w: 14, k: 672, r: 1, s: 1, bias: true, dtype: float16, layout: nhwc}
  - {op: conv, n: 64, c: 112, h: 14, w: 14, k: 672, r: 1, s: 1, bias: true, dtype: float16, layout: nhwc, epilogue: "silu(sum)"}
dispatch: {shapes: 0}
report:
  title: Epilogues
