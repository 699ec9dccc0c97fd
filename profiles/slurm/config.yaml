# The pipeline on a Slurm cluster; docs/cluster.md explains it. Copy this folder, and fill in your site's names.
executor: slurm
jobs: 16
cores: 8 # for a compile job, and for a timing job on a CPU device
local-cores: 2
latency-wait: 60
# A job that is cancelled or runs out of time starts again, and finds its finished work in the store.
retries: 2
nolock: true
rerun-incomplete: true
scheduler: greedy

# These go to the jobs that open the device. All others run on the submitting host.
default-resources:
  runtime: 240 # minutes
  mem_mb: 16000
  # slurm_partition: gpu
  # constraint: h100  # every node that a job can land on must have the same device and driver
  # gpu: 1

set-resources:
  ceilings: &alone
    slurm_extra: "'--exclusive'"
  run: *alone
  qualify: *alone
