# Decoding, masks and fp32 beside PyTorch's own choice of kernel.
devices: [gpu]
workloads:
  - {op: attention, batch: 8, heads: 32, kv_heads: 8, q_len: 1, k_len: 4096, width: 128, dtype: float16}
  - {op: attention, heads: 12, q_len: 1, k_len: 1000, width: 64}
  - {op: attention, batch: 32, heads: 12, q_len: 256, width: 64, mask: additive, mask_shape: [32, 1, 1, 256], dtype: float16}
  - {op: attention, batch: 32, heads: 12, q_len: 256, width: 64, mask: additive, mask_shape: [32, 1, 1, 256]}
  - {op: attention, batch: 64, heads: 12, q_len: 197, width: 64}
baselines: [pytorch]
dispatch: {shapes: 0}
report:
  title: Decoding, masks and fp32 attention
