"""The source of time that the stages are given."""

import time


class Clock:
    """The system's clocks. A test or a benchmark overrides `get_time_ms` to choose the date."""

    def get_time_ms(self) -> int:
        """Return the Unix time in milliseconds, which decides retention and the current window."""
        return time.time_ns() // 1_000_000

    def get_monotonic_s(self) -> float:
        """Return seconds since an arbitrary origin, for intervals and scheduling."""
        return time.monotonic()


SYSTEM_CLOCK = Clock()
