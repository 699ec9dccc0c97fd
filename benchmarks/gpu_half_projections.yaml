# The dense layers of BERT-large and Llama-3-8B in fp16 beside cuBLAS.
devices: [gpu]
workloads:
  - {workload: projections, dtype: float16}
solvers: [gemm_mma, gemm_wgmma]
baselines: [cublas]
search: {strategy: neighbours, budget: 12, rounds: 1, finalists: 10}
timing: {budget_s: 0.005}
select: {k: 8}
dispatch: {shapes: 0}
report:
  title: Transformer projections in fp16
