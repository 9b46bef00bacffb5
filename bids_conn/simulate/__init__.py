"""The demo's study, and the tiny one on which the kernels are compiled."""
