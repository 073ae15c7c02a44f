# snakemake --profile profiles/slurm --config data=PATH device=cuda
# Each rule asks for its own threads, memory, time and GPUs: see workflow/rules/resources.smk.
executor: slurm
jobs: 64
# Each retry has twice the memory and time, and training resumes where it stopped.
retries: 2
latency-wait: 60
# Where GPUs have a partition of their own, name yours in partitions.yaml, and give its full path here.
# slurm-partition-config: /path/to/profiles/slurm/partitions.yaml
# default-resources:
#   slurm_partition: main
#   slurm_account: mine
# set-resources:
#   detector: {mem_mb: 32000, runtime: 2880}
