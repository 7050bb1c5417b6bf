"""The clock of a demo that plays a recording or a scenario."""

from dataclasses import dataclass
from typing import override

from stream_processor.runtime.clock import Clock

DEFAULT_SPEED, MAX_SPEED = 60.0, 10_000.0


@dataclass
class PlaybackClock(Clock):
    """Gives the recording's time. The player advances `time_ms`; the page sets the controls.

    Attributes:
        speed: The requested multiple of real time, up to MAX_SPEED.
        is_seeking: Whether the player is loading the samples before the first time to be shown.
    """

    time_ms: int
    end_ms: int
    speed: float = DEFAULT_SPEED
    is_paused: bool = False
    is_seeking: bool = False

    @property
    def has_ended(self) -> bool:
        return self.time_ms >= self.end_ms

    @override
    def get_time_ms(self) -> int:
        return self.time_ms
