# DeepBench's training GEMMs beside cuBLAS. A third of the 360 generated shapes is held out.
devices: [gpu]
workloads:
  - ../shared/data/deepbench/gemm.csv
baselines: [cublas]
search: {budget: 26, problems: 40, finalists: 12}
timing: {budget_s: 0.002}
select: {k: 8}
dispatch: {shapes: 360}
report:
  title: DeepBench's GEMMs in fp32
