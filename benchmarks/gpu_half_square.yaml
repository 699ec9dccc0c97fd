# Square GEMMs in fp16 and bf16 beside cuBLAS.
devices: [gpu]
workloads:
  - {op: gemm, m: 2048, n: 2048, k: 2048, dtype: float16}
  - {op: gemm, m: 4096, n: 4096, k: 4096, dtype: float16}
  - {op: gemm, m: 8192, n: 8192, k: 8192, dtype: float16}
  - {op: gemm, m: 4096, n: 4096, k: 4096, dtype: bfloat16}
  - {op: gemm, m: 8192, n: 8192, k: 8192, dtype: bfloat16}
baselines: [cublas]
dispatch: {shapes: 0}
report:
  title: Square GEMMs in fp16 and bf16
