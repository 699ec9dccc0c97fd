# ResNet-50's convolutions at batch 50. A third of the 440 generated shapes is held out.
devices: [gpu]
workloads:
  - ../shared/data/benchdnn/shapes_resnet_50
baselines: [cudnn, clblast]
dispatch: {shapes: 440}
report:
  title: ResNet-50's convolutions in fp32
