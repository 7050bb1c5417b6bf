"""Equivalent workloads in peer libraries. Each runs in its own process."""
