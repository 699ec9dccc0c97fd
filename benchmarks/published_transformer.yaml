# The transformer report of results/published: the layers of BERT-large and Llama-3-8B in fp16.
results: results/published_transformer
devices: [gpu]
workloads:
  - {workload: projections, dtype: float16}
  - {op: attention, batch: 8, heads: 16, q_len: 512, width: 64, dtype: float16, name: bert-attention, weight: 24}
  - {op: attention, heads: 32, kv_heads: 8, q_len: 4096, width: 128, causal: true, dtype: float16, name: llama-prompt, weight: 32}
  - {op: attention, batch: 16, heads: 32, kv_heads: 8, q_len: 1, k_len: 4096, width: 128, dtype: float16, name: llama-decoding, weight: 32}
  - {op: norm, n: 4096, c: 1024, scale: true, bias: true, dtype: float16, name: bert-norm, weight: 48}
  - {op: norm, n: 4096, c: 4096, scale: true, rms: true, dtype: float16, name: llama-norm, weight: 64}
baselines: [cublas, cudnn_attention, flash_attention, pytorch]
report:
  title: The layers of BERT-large and Llama-3-8B in fp16
