# DeepBench's training convolutions beside cuDNN.
devices: [gpu]
workloads:
  - ../shared/data/deepbench/conv.csv
baselines: [cudnn]
dispatch: {shapes: 0}
report:
  title: DeepBench's convolutions in fp32
