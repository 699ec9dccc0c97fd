# The 16-bit report of results/published: ResNet-50's layers at batch 50 in NHWC, and large GEMMs, in fp16.
results: results/published_half
devices: [gpu]
workloads:
  - {workload: resnet50, batch: 50, dtype: float16, layout: nhwc}
  - {op: gemm, m: 2048, n: 2048, k: 2048, dtype: float16, name: square-2048}
  - {op: gemm, m: 4096, n: 4096, k: 4096, dtype: float16, name: square-4096}
  - {op: gemm, m: 8192, n: 8192, k: 8192, dtype: float16, name: square-8192}
baselines: [cublas, cudnn]
report:
  title: ResNet-50's layers and large GEMMs in fp16
