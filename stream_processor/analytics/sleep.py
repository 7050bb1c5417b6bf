"""Detection of overnight stays. No public result may reveal their locations."""

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.localtime import DAY_MS, HOUR_MS

NIGHT_DURATION_MS = 6 * HOUR_MS  # the night window starts at midnight


@compile_kernel
def is_sleep(start_ms: int, end_ms: int, utc_offset_ms: int, lon: float) -> bool:
    """Return whether the interval covers at least half a night window.

    Both local time (`utc_offset_ms`) and solar time (`lon`) are tested, so that an unset time zone
    does not expose homes.
    """
    for offset_ms in (utc_offset_ms, int(lon / 360 * DAY_MS)):
        overlap_ms = _compute_cumulative_night_ms(
            end_ms + offset_ms
        ) - _compute_cumulative_night_ms(start_ms + offset_ms)
        if overlap_ms >= NIGHT_DURATION_MS // 2:
            return True
    return False


@compile_kernel
def _compute_cumulative_night_ms(time_ms: int) -> int:
    """Return the total time within night windows from the epoch to the local time `time_ms`."""
    return time_ms // DAY_MS * NIGHT_DURATION_MS + min(time_ms % DAY_MS, NIGHT_DURATION_MS)
