# ResNet-50's convolutions at batch 1 and 8 on a CPU, beside oneDNN. Run it on an idle machine:
#   kernelpipe run benchmarks/cpu_resnet50.yaml
results: results/cpu_resnet50
devices: [cpu]
workloads:
  - {workload: resnet50, batch: 1}
  - {workload: resnet50, batch: 8}
baselines: [onednn]
report: {title: ResNet-50's layers on a CPU}
