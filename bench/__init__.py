"""The benchmark: docs/performance.md has the method, and bench/run starts it."""
