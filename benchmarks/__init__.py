"""Benchmarks of Hubbub and of peer libraries, on the same input in the same run."""
