"""Limits each device's sample rate, with a burst size that admits an offline backlog."""

import logging

from stream_processor.settings.intake import IntakeSettings

CLEANUP_INTERVAL_S = 60

logger = logging.getLogger(__name__)


class RateLimiter:
    """A token bucket per device, stored as the time when it is full. Full buckets are evicted."""

    def __init__(self, limits: IntakeSettings) -> None:
        self._limits = limits
        self._full_at_s: dict[str, float] = {}
        self._warned_devices: set[str] = set()
        self._cleaned_at_s = 0.0

    def acquire_tokens(
        self, device: str, requested: int, now_s: float, atomic: bool = False
    ) -> int:
        """Spend up to `requested` tokens of `device`, and return the count granted.

        With `atomic`, the result is either `requested` or 0.
        """
        if now_s - self._cleaned_at_s > CLEANUP_INTERVAL_S:
            self._full_at_s = {
                name: full_at_s for name, full_at_s in self._full_at_s.items() if full_at_s > now_s
            }
            self._warned_devices.clear()
            self._cleaned_at_s = now_s
        samples_per_s = self._limits.samples_per_s
        refill_time_s = max(self._full_at_s.get(device, now_s) - now_s, 0)
        granted = min(
            requested, max(int(self._limits.burst_samples - refill_time_s * samples_per_s), 0)
        )
        if atomic and granted < requested:
            granted = 0
        self._full_at_s[device] = now_s + refill_time_s + granted / samples_per_s
        if granted < requested and device not in self._warned_devices:
            self._warned_devices.add(device)
            logger.warning("Device %r exceeds its rate limit; the excess is not stored", device)
        return granted

    def refill_bucket(self, device: str) -> None:
        """Reset the bucket of `device` to its full burst size."""
        self._full_at_s.pop(device, None)
