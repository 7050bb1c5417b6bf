"""Copies of the log on disk."""
