# DeepBench's training GEMMs beside cuBLAS. A quarter of the 440 generated shapes is held out.
devices: [gpu]
workloads:
  - ../shared/data/deepbench/gemm.csv
baselines: [cublas]
search: {budget: 28, problems: 48}
timing: {budget_s: 0.005}
select: {k: 8}
dispatch: {shapes: 440}
report:
  title: DeepBench's GEMMs in fp32
