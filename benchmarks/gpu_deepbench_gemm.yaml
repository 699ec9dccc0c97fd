# DeepBench's training GEMMs beside cuBLAS. A third of the 360 generated shapes is held out.
devices: [gpu]
workloads:
  - ../shared/data/deepbench/gemm.csv
baselines: [cublas]
dispatch: {shapes: 360}
report:
  title: DeepBench's GEMMs in fp32
