# Snakemake applies this profile by itself, beside any that --profile names.
# Changed settings and inputs are found by the key that each output carries, not by Snakemake's records.
rerun-triggers: [mtime]
rerun-incomplete: true
keep-going: true
scheduler: greedy
# With its default, sacct, the SLURM plug-in takes a cancelled job for a running one, and waits for ever.
slurm-status-command: squeue
