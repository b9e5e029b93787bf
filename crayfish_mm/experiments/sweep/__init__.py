"""`crayfish sweep`: variants x seeds x folds from one config, run here one by one or as a SLURM job array."""
