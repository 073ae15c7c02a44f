"""Benchmarks of the CPU kernels, and their inputs and baselines."""
