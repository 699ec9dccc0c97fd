# The weight gradients of ResNet-50's convolutions at batch 50 in fp32, beside cuDNN.
devices: [gpu]
workloads:
  - {workload: ../shared/data/benchdnn/shapes_resnet_50, training: backward_weights}
baselines: [cudnn]
dispatch: {shapes: 0}
report:
  title: ResNet-50's weight gradients in fp32
