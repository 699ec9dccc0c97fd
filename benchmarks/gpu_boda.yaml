# Boda's 204 convolutions, with bias and ReLU, beside cuDNN.
devices: [gpu]
workloads:
  - ../shared/data/boda/ops/conv-ops-1-5-20-nin-alex-gn.txt
baselines: [cudnn]
dispatch: {shapes: 0}
report:
  title: Boda's convolutions in fp32
