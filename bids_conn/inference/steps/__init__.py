"""The label-free transforms between a connectome and a method. Each is one module."""
