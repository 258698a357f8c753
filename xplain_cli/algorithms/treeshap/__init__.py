"""Exact values for tree ensembles. Importing the kernels starts numba, so do it late."""
