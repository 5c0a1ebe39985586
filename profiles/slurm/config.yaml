# snakemake --profile profiles/slurm [--configfile STUDY.yaml]
# Partition, account and GPU type are the study's `compute` settings.
executor: slurm
jobs: 100
cores: 100000 # of all jobs together. Without it, a dry run shows each job with one thread
local-cores: 2
retries: 2 # each is a new submission, with twice the memory and time
latency-wait: 60
