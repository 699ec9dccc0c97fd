# Attention in fp16 beside cuDNN and FlashAttention-2.
devices: [gpu]
workloads:
  - {op: attention, batch: 4, heads: 16, q_len: 4096, width: 128, dtype: float16}
  - {op: attention, batch: 4, heads: 16, q_len: 4096, width: 128, dtype: float16, causal: true}
  - {op: attention, batch: 4, heads: 16, q_len: 4096, width: 64, dtype: float16}
  - {op: attention, batch: 32, heads: 12, q_len: 512, width: 64, dtype: float16}
  - {op: attention, batch: 64, heads: 12, q_len: 197, width: 64, dtype: float16}
baselines: [cudnn_attention, flash_attention]
dispatch: {shapes: 0}
report:
  title: Attention in fp16
