"""Distances and projections on the sphere."""
