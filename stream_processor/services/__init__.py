"""Enrollment, erasure, broker accounts, configuration and campaigns."""
