# Two ops that kernelpipe does not know, each defined beside its solver. docs/own-kernel.md explains them.
results: results/examples
solvers: [stencil, row_sum]
workloads:
  - {op: stencil, h: 1024, w: 1024}
  - {op: stencil, h: 100, w: 3000, rate: 0.25}
  - {op: row_sum, rows: 2048, columns: 500}
  - {op: row_sum, rows: 3, columns: 1000000}
search: {budget: 6}
select: {k: 2}
dispatch: {shapes: 8}
report: {title: A stencil and a reduction}
