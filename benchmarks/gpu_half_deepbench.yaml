# DeepBench's training GEMMs in fp16 beside cuBLAS.
devices: [gpu]
workloads:
  - {workload: ../shared/data/deepbench/gemm.csv, dtype: float16}
baselines: [cublas]
dispatch: {shapes: 0}
report:
  title: DeepBench's GEMMs in fp16
