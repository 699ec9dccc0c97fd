# The dense layers of BERT-large and Llama-3-8B in fp16 beside cuBLAS.
devices: [gpu]
workloads:
  - {workload: projections, dtype: float16}
baselines: [cublas]
dispatch: {shapes: 0}
report:
  title: Transformer projections in fp16
