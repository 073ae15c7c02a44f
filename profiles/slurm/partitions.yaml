# Each job goes to the partition that fits it: a job that asks for a GPU to `gpu`, and the others to `cpu`.
partitions:
  cpu:
    max_mem_mb: 192000
    max_runtime: 5760
  gpu:
    max_gpu: 4
    max_mem_mb: 192000
    max_runtime: 5760
