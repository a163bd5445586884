"""A simulated farm with ground truth, for the demo, tests and benchmarks."""
