# ResNet-50's convolutions at batch 50 in fp16 and NCHW beside cuDNN.
devices: [gpu]
workloads:
  - {workload: ../shared/data/benchdnn/shapes_resnet_50, dtype: float16}
solvers: [conv_mma, conv_wgmma]
baselines: [cudnn]
search: {strategy: neighbours, budget: 12, rounds: 1, finalists: 10}
timing: {budget_s: 0.005}
select: {k: 8}
dispatch: {shapes: 0}
report:
  title: ResNet-50's convolutions in fp16, NCHW
