"""Measures the A-weighted sound level. Audio exists only in memory, during the measurement."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import sounddevice

from edge_agent.errors import HubbubError

POLES_HZ = (20.598997, 107.65265, 737.86223, 12194.217)  # IEC 61672-1
FADE_S = 0.25
WARM_UP_S = 0.3  # many microphones start with a click


def _compute_a_weighting(frequency_hz: NDArray[Any]) -> NDArray[np.float64]:
    """Return the power gain at `frequency_hz`, not yet normalized to 1 at 1 kHz."""
    first, second, third, fourth = (frequency_hz**2 + pole**2 for pole in POLES_HZ)
    return np.asarray(frequency_hz**8 / (first**2 * second * third * fourth**2))


def compute_a_weighted_level_db(
    audio: NDArray[Any], rate_hz: float, full_scale_db: float
) -> float | None:
    """Return the A-weighted equivalent level in dB, or None for digital silence.

    Args:
        audio: Mono samples from -1 to 1.
        rate_hz: The sampling rate.
        full_scale_db: The level of a 1 kHz sine of amplitude 1.
    """
    if not np.ptp(audio):
        return None
    # Without a taper, strong low frequencies would leak into the heavily weighted bands.
    from_edge_s = np.minimum(np.arange(len(audio)), np.arange(len(audio))[::-1]) / rate_hz
    fade = np.sin(np.pi / 2 * np.minimum(from_edge_s / FADE_S, 1)) ** 2
    power = np.abs(np.fft.rfft((audio - audio.mean()) * fade)) ** 2
    gain = _compute_a_weighting(np.fft.rfftfreq(len(audio), 1 / rate_hz)) / _compute_a_weighting(
        np.array(1000.0)
    )
    mean_square = 2 * (power * gain).sum() / (len(audio) * (fade**2).sum())
    return float(full_scale_db + 10 * np.log10(2 * mean_square))


class Microphone:
    """Records `duration_s` per reading from the PortAudio input `name`, or the default input.

    `full_scale_db` is the level of a 1 kHz sine of amplitude 1. The constructor raises
    `HubbubError` if PortAudio or the input is missing.
    """

    def __init__(self, name: str | None, duration_s: float, full_scale_db: float) -> None:
        try:
            query_devices = sounddevice.query_devices  # triggers the lazy import
        except (ImportError, OSError) as error:
            raise HubbubError(
                f"the microphone needs hubbub[sensors] and PortAudio installed ({error})"
            ) from None
        self._input_device = int(name) if name and name.isdecimal() else name
        self._duration_s, self._full_scale_db = duration_s, full_scale_db
        try:
            self._rate_hz = query_devices(self._input_device, "input")["default_samplerate"]
        except (ValueError, sounddevice.PortAudioError) as error:
            raise HubbubError(
                f"no microphone was found ({error}); `python -m sounddevice` lists them, "
                "and `--microphone none` disables the microphone"
            ) from None

    def read(self) -> dict[str, float]:
        warm_up_frame_count = round(WARM_UP_S * self._rate_hz)
        frame_count = warm_up_frame_count + round(self._duration_s * self._rate_hz)
        try:
            audio = sounddevice.rec(
                frame_count, self._rate_hz, channels=1, device=self._input_device, blocking=True
            )
        except sounddevice.PortAudioError as error:
            raise OSError(str(error)) from None
        level_db = compute_a_weighted_level_db(
            audio[warm_up_frame_count:, 0], self._rate_hz, self._full_scale_db
        )
        if level_db is None:
            raise OSError("the microphone is muted, or this program lacks permission to use it")
        return {"noise_db": round(level_db, 1)}
