# One SLURM job with one GPU per run. It needs the slurm extra.
#   czsl train -m +experiment=NAME seed=0,1,2 hydra/launcher=slurm hydra.launcher.partition=NAME
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
max_num_timeout: 50  # a job that runs out of time is queued again, and resumes
