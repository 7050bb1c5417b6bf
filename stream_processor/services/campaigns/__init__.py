"""Sensing campaigns: offers, recruitment, tasks and results."""
