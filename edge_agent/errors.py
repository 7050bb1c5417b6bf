"""The base class of the errors that are shown to users."""


class HubbubError(ValueError):
    """A failure that the user can fix. The command line prints its message and no traceback."""
