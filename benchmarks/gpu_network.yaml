# A whole ResNet-50. `python benchmarks/eager_resnet50.py write` makes the model; that script also times the result.
devices: [gpu]
workloads:
  - {workload: results/resnet50.onnx, batch: 1}
  - {workload: results/resnet50.onnx, batch: 32}
dispatch: {shapes: 8}  # both batch sizes are tuned, so no time here rests on a prediction
report:
  title: ResNet-50 in fp32
