"""The rule that decides which data an erasure covers.

An erasure covers everything that was received from the device up to the request. A phone's clock
can be ahead, and a phone can resend a sample later. So each device also has a cutoff: the latest
sample time that was erased, or the request time if that is later. Nothing at or before it is kept.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stream_processor.model.arrays import BoolArray
from stream_processor.model.records import ReadingArray, compute_device_key


@dataclass
class ErasureIndex:
    """Request times and cutoffs in Unix milliseconds, by device key."""

    cutoffs_ms: dict[int, int] = field(default_factory=dict)
    requests_ms: dict[int, set[int]] = field(default_factory=dict)
    changed_keys: set[int] = field(default_factory=set)  # for the repository to store and clear

    def add_request(self, device: str, requested_ms: int) -> bool:
        """Record a request. Returns False if the same request was recorded before."""
        requests_ms = self.requests_ms.setdefault(compute_device_key(device), set())
        if requested_ms in requests_ms:
            return False
        requests_ms.add(requested_ms)
        self.raise_cutoff(device, requested_ms)
        return True

    def raise_cutoff(self, device: str, time_ms: int) -> None:
        key = compute_device_key(device)
        self.cutoffs_ms[key] = max(time_ms, self.cutoffs_ms.get(key, 0))
        self.changed_keys.add(key)

    def get_cutoff_ms(self, device: str) -> int:
        """Return the device's cutoff, or 0 if it was never erased."""
        return self.cutoffs_ms.get(compute_device_key(device), 0)

    def is_erased(self, device: str, received_ms: int, time_ms: int | None) -> bool:
        """Return whether a command that was received at `received_ms` about `time_ms` is erased."""
        if received_ms <= self._get_last_request_ms(device):
            return True
        return time_ms is not None and time_ms <= self.get_cutoff_ms(device)

    def extend_cutoffs(self, samples: pl.DataFrame) -> None:
        """Raise the cutoffs to the times of the `samples` that were received before an erasure.

        `samples` has `device`, `received` and `time`. Rows whose `time` is not later than their
        `received` cannot raise a cutoff, and may be omitted.
        """
        if not self.cutoffs_ms:
            return
        time_ms = pl.col("time").cast(pl.Int64)
        candidates = samples.filter(
            time_ms > pl.col("received"), pl.col("received") <= max(self.cutoffs_ms.values())
        )
        for device, received_ms, sample_ms in candidates.select(
            "device", "received", time_ms
        ).rows():
            if received_ms <= self._get_last_request_ms(device):
                self.raise_cutoff(device, sample_ms)

    def find_erased_samples(self, samples: pl.DataFrame) -> pl.Series:
        """Return a mask of the rows of `samples` whose `time` is at or before their cutoff."""
        time_ms = samples["time"].cast(pl.Int64)
        is_candidate = time_ms <= max(self.cutoffs_ms.values(), default=0)
        if not is_candidate.any():
            return is_candidate
        cutoffs_ms = {device: self.get_cutoff_ms(device) for device in samples["device"].unique()}
        return time_ms <= samples["device"].replace_strict(cutoffs_ms, return_dtype=pl.Int64)

    def find_erased_readings(self, readings: ReadingArray) -> BoolArray:
        """Return a mask of the `readings` whose time is at or before their device's cutoff."""
        erased_keys = np.fromiter(self.cutoffs_ms, np.uint64, len(self.cutoffs_ms))
        mask = np.isin(readings["device"], erased_keys)
        cutoffs_ms = [self.cutoffs_ms[key] for key in readings["device"][mask].tolist()]
        mask[mask] = readings["time"][mask] <= cutoffs_ms
        return mask

    def _get_last_request_ms(self, device: str) -> int:
        return max(self.requests_ms.get(compute_device_key(device), ()), default=-1)
