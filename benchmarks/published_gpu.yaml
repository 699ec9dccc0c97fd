# The GPU report of results/published: ResNet-50's layers at batch 50, and a large GEMM, in fp32.
results: results/published_gpu
devices: [gpu]
workloads:
  - {workload: resnet50, batch: 50}
  - {op: gemm, m: 4096, n: 4096, k: 4096, name: square}
baselines: [cublas, cudnn, clblast]
report:
  title: ResNet-50's layers and a large GEMM in fp32
