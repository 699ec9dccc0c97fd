# The weight gradients of ResNet-50's convolutions at batch 8 on a CPU, beside oneDNN. Run it on an idle machine.
results: results/cpu_backward_weights
devices: [cpu]
workloads:
  - {workload: ../shared/data/benchdnn/shapes_resnet_50, batch: 8, training: backward_weights}
baselines: [onednn]
select: {objective: total}
dispatch: {shapes: 0}
report:
  title: ResNet-50's weight gradients on a CPU
