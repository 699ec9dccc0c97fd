# The patterns of MIOpen's twelve OpTensor kernels. For the large ones, the report's share of the roofline is
# the share of the measured copy bandwidth.
devices: [gpu]
workloads: [tensor_ops]
baselines: [pytorch]
report:
  title: MIOpen's tensor operations in fp32
