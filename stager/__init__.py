"""Data staging and QoS tiering for Slurm clusters."""

__version__ = "0.1.0"
