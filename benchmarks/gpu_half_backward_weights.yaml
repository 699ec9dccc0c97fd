# The weight gradients of ResNet-50's convolutions at batch 50 in fp16 and NHWC, beside cuDNN.
devices: [gpu]
workloads:
  - {workload: ../shared/data/benchdnn/shapes_resnet_50, training: backward_weights, dtype: float16, layout: nhwc}
baselines: [cudnn]
dispatch: {shapes: 0}
report:
  title: ResNet-50's weight gradients in fp16, NHWC
