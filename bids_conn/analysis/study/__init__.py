"""From a dataset to who and what is analysed."""
