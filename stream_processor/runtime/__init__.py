"""Errors, retries, concurrency and scheduling that every layer shares."""
