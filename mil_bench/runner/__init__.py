"""Plans the folds still to do, and runs them on cores, GPUs or a cluster."""
