"""The design and the features, as arrays."""
