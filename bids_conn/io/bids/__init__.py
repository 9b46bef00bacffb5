"""BIDS names and datasets, and finding the files that a command asks for."""
