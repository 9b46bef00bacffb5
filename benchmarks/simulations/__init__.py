"""Studies with a known truth, for the benchmarks and the tests."""
