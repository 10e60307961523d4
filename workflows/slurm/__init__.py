"""Running both levels as Slurm jobs."""
