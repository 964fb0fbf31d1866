"""The only Python that knows Slurm."""
