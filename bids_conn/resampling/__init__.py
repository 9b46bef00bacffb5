"""Permutations: who may swap, batches of label vectors, and p-values."""
