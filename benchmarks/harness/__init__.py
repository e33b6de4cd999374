"""Servers, models and video for the benchmarks, the tests and the demo."""
