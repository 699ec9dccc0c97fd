# Run this with `kernelpipe run`. Keys that are commented out show their defaults.

# results: results
# devices: [auto]        # auto (the best that works), cpu, gpu, or part of a name

workloads:               # a built-in name, a file in any supported format, or a problem
  - {op: gemm, m: 512, n: 384, k: 1000}
  - {op: conv, n: 1, c: 64, h: 28, w: 28, k: 64, r: 3, s: 3, pad: 1, bias: true, relu: true}
  # - {workload: resnet50, batch: 8}
  # - logs/miopen.txt

solvers:                 # all, built-in names, or paths of solver folders
  - all
  - solvers/rows         # an example to copy
  # - {name: gemm_tiled, space: {TILE_M: [64, 128], TILE_K: 16}}

search:
  budget: 4              # variants tried for each solver; by default, more for those that lead
# timing: {timeout_s: 30}
# verify: {tolerance: 1.0}
# select: {k: 4}         # the set's size for each op; by default, what a score of 0.99 needs
# baselines: []          # names, or auto for all that are installed
report:
  title: My device
