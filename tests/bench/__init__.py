"""Benchmarks of the release build on the lab. See docs/performance.md."""
