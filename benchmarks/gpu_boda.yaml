# Boda's 204 convolutions, with bias and ReLU, beside cuDNN.
devices: [gpu]
workloads:
  - ../shared/data/boda/ops/conv-ops-1-5-20-nin-alex-gn.txt
baselines: [cudnn]
search: {strategy: neighbours, budget: 14, rounds: 1, finalists: 12}
timing: {budget_s: 0.002}
select: {k: 8}
dispatch: {shapes: 0}
report:
  title: Boda's convolutions in fp32
