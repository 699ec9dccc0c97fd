# DeepBench's training convolutions beside cuDNN.
devices: [gpu]
workloads:
  - ../shared/data/deepbench/conv.csv
baselines: [cudnn]
search: {strategy: neighbours, budget: 14, rounds: 1, specialize: true}
timing: {budget_s: 0.002}
select: {k: 8}
dispatch: {shapes: 0}
report:
  title: DeepBench's convolutions in fp32
