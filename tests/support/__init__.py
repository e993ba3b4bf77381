"""Real servers, a fault proxy and waiting, for the tests, the fault run and the benchmarks."""
