# The default problem and the whole space of CLBlast's xconvgemm tuner, beside our other solvers and CLBlast.
devices: [gpu]
workloads:
  - {op: conv, n: 16, c: 32, h: 66, w: 66, k: 32, r: 3, s: 3}
solvers:
  - conv_convgemm
  - {name: conv_tiled, space: {TILE_M: 32, TILE_N: [64, 128], TILE_K: [16, 32], ITEM_M: 8, SLICES: 1}}
  - {name: conv_3x3, space: {FILTERS: [8, 16], ROWS: [1, 2], BLOCKS: [2, 4], ACROSS: [8, 16], CHANNELS: [2, 4]}}
baselines: [clblast]
search: {strategy: neighbours, budget: 193, rounds: 1, finalists: 4, specialize: true}
timing: {budget_s: 0.005}
dispatch: {shapes: 0}
report:
  title: CLBlast's convgemm space in fp32
