"""A whole group analysis: from a dataset and options to its results."""
