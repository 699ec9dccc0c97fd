# DeepBench's training GEMMs in fp16 beside cuBLAS.
devices: [gpu]
workloads:
  - {workload: ../shared/data/deepbench/gemm.csv, dtype: float16}
solvers: [gemm_mma, gemm_wgmma]
baselines: [cublas]
search: {strategy: neighbours, budget: 12, rounds: 1, problems: 48, finalists: 12}
timing: {budget_s: 0.002}
select: {k: 8}
dispatch: {shapes: 0}
report:
  title: DeepBench's GEMMs in fp16
