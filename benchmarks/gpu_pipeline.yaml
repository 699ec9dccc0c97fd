# The whole pipeline on a GPU: 224 convolutions and a large GEMM.
devices: [gpu]
workloads:
  - ../shared/data/benchdnn/shapes_resnet_50
  - ../shared/data/boda/ops/conv-ops-1-5-20-nin-alex-gn.txt
  - {op: gemm, m: 4096, n: 4096, k: 4096}
baselines: [cublas]
dispatch: {shapes: 8}
report:
  title: ResNet-50, Boda's convolutions and a large GEMM
