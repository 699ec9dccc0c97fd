# fp32 GEMM on a CPU beside OpenBLAS and stock CLBlast. Run it on an idle machine:
#   kernelpipe run benchmarks/cpu_gemm.yaml
results: results/cpu_gemm
devices: [cpu]
workloads:
  - {op: gemm, m: 1024, n: 1024, k: 1024}
  - {op: gemm, m: 1536, n: 1536, k: 1536}
  - {op: gemm, m: 1000, n: 1100, k: 900}
baselines: [openblas, clblast]
timing: {budget_s: 0.5}
dispatch: {shapes: 0}
report: {title: fp32 GEMM on a CPU}
