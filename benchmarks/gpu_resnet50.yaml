# ResNet-50's convolutions at batch 50. A third of the 440 generated shapes is held out.
devices: [gpu]
workloads:
  - ../shared/data/benchdnn/shapes_resnet_50
baselines: [cudnn, clblast]
search: {strategy: neighbours, budget: 20, specialize: true}
timing: {budget_s: 0.005}
select: {k: 8}
dispatch: {shapes: 440}
report:
  title: ResNet-50's convolutions in fp32
