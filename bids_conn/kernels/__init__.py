"""How kernels are compiled and kept, and the vectors that they compute with."""
