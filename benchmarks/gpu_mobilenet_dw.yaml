# MobileNet's depthwise convolutions beside cuDNN.
devices: [gpu]
workloads:
  - ../shared/data/benchdnn/shapes_mobilenet_dw
baselines: [cudnn]
search: {strategy: neighbours, budget: 12, specialize: true}
timing: {budget_s: 0.005}
select: {k: 8}
dispatch: {shapes: 0}
report:
  title: MobileNet's depthwise convolutions in fp32
