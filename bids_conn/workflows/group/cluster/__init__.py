"""Permutations on Dask, and Dask on SLURM."""
