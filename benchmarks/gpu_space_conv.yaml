# A whole convolution space for replay.py: 1,052 points on a GPU with 48 KiB of local memory.
devices: [gpu]
workloads:
  - {op: conv, n: 32, c: 128, h: 28, w: 28, k: 128, r: 3, s: 3, pad: 1}
  - {op: conv, n: 8, c: 512, h: 14, w: 14, k: 512, r: 3, s: 3, pad: 1}
  - {op: conv, n: 4, c: 64, h: 56, w: 56, k: 96, r: 3, s: 3, pad: 1}
  - {op: conv, n: 16, c: 256, h: 7, w: 7, k: 384, r: 3, s: 3, pad: 1}
solvers: [{name: conv_winograd, space: {ITEM_N: [4, 8]}}]
search: {strategy: exhaustive, rounds: 1, finalists: 4}
timing: {budget_s: 0.005}
dispatch: {shapes: 0}
report:
  title: A whole convolution space
