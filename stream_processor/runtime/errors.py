"""Errors that callers handle differently from a plain `HubbubError`."""

from edge_agent.errors import HubbubError


class ServiceUnavailableError(HubbubError):
    """A server is down, full or did not respond. The request may or may not have taken effect."""
