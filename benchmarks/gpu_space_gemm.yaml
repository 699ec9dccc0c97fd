# A whole GEMM space for replay.py: 1,052 points on a GPU with 48 KiB of local memory.
devices: [gpu]
workloads:
  - {op: gemm, m: 2048, n: 2048, k: 2048}
  - {op: gemm, m: 512, n: 384, k: 4096}
  - {op: gemm, m: 3000, n: 64, k: 1024}
  - {op: gemm, m: 1000, n: 1100, k: 900}
solvers: [{name: solvers/gemm_split, space: {ITEM_N: [4, 8]}}]
search: {strategy: exhaustive, rounds: 1, finalists: 4}
timing: {budget_s: 0.005}
dispatch: {shapes: 0}
report:
  title: A whole GEMM space
