# What `make run` and a bare `snakemake` tune. README.md beside this file explains every key.
workloads:
  - resnet50
  - bert
baselines: [openblas]  # which comes with numpy. `auto` takes all that are installed
report:
  title: ResNet-50 and BERT at batch 1
