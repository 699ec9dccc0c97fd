# MobileNet's depthwise convolutions beside cuDNN.
devices: [gpu]
workloads:
  - ../shared/data/benchdnn/shapes_mobilenet_dw
baselines: [cudnn]
dispatch: {shapes: 0}
report:
  title: MobileNet's depthwise convolutions in fp32
