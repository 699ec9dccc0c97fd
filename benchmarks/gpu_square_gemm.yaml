# Square GEMMs, aligned and not, beside cuBLAS and CLBlast.
devices: [gpu]
workloads:
  - {op: gemm, m: 2048, n: 2048, k: 2048}
  - {op: gemm, m: 4095, n: 4095, k: 4095}
  - {op: gemm, m: 4096, n: 4096, k: 4096}
  - {op: gemm, m: 4097, n: 4097, k: 4097}
  - {op: gemm, m: 8192, n: 8192, k: 8192}
baselines: [cublas, clblast, clblast_tuned]
dispatch: {shapes: 0}
report:
  title: Square GEMMs in fp32
