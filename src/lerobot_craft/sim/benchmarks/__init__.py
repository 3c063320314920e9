"""One module for each benchmark, which it names `BENCHMARK`."""
