"""Benchmarks and long checks. Each module is a command."""
