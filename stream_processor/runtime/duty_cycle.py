"""Limits the share of time that a background job takes."""

from collections.abc import Iterator
from contextlib import contextmanager

from stream_processor.runtime.clock import Clock


class DutyCycleLimiter:
    """Delays a repeated job so that it runs for at most `duty_cycle` (0 to 1) of the time."""

    def __init__(self, duty_cycle: float, clock: Clock) -> None:
        self._clock = clock
        self._idle_ratio = 1 / duty_cycle - 1
        self._last_duration_s = 0.0
        self._ready_at_s = float("-inf")

    def is_ready(self) -> bool:
        return self._clock.get_monotonic_s() >= self._ready_at_s

    @contextmanager
    def measure_run(self) -> Iterator[None]:
        """Time one run of the job, and set the delay before the next."""
        start_s = self._clock.get_monotonic_s()
        yield
        end_s = self._clock.get_monotonic_s()
        # The shorter of two runs, so that compiling during the first causes no long delay.
        self._ready_at_s = end_s + self._idle_ratio * min(self._last_duration_s, end_s - start_s)
        self._last_duration_s = end_s - start_s
