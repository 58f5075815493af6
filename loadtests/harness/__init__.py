"""Starts real stacks and servers on loopback. The load tests, the benchmarks and the tests share it."""
