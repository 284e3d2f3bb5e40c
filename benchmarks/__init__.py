"""Benchmarks that build their own data. See docs/benchmarks.md."""
