"""Servers on loopback for tests, benchmarks and stress runs. Each is a context manager."""
