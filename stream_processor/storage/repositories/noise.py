"""The noise jobs' shared state: calibrations, overrides, and the progress of finalization."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from stream_processor.analytics.noise.calibration_records import CALIBRATION_DTYPE
from stream_processor.model.codecs import decode_records, encode_records
from stream_processor.model.records import CalibrationArray, compute_device_key
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch

# The views use `current`. `prior` is what the finalized readings contribute to it.
CalibrationSet = Literal["current", "prior"]

STATE_KEYS = (
    keys.CALIBRATION,
    keys.CALIBRATION_OVERRIDES,
    keys.FINALIZATION,
)


class NoiseState(NamedTuple):
    calibrations: CalibrationArray
    prior_calibrations: CalibrationArray
    overrides_db: dict[int, float]  # by device key
    first_open_day: int  # the readings of earlier partitions are finalized
    completed_days: dict[str, int]  # by job: it has processed all readings received before that day

    @property
    def open_days(self) -> range:
        return range(self.first_open_day, 2**16)


def get_state_revision(revisions: Mapping[str, str]) -> tuple[str | None, ...]:
    """Return the part of the durable hashes' `revisions` on which a `NoiseState` depends."""
    return tuple(map(revisions.get, STATE_KEYS))


class NoiseRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_state(self) -> NoiseState:
        sets, overrides, progress = await self._store.read_hashes(STATE_KEYS)
        current, prior = (
            decode_records([sets[name]] if name in sets else [], CALIBRATION_DTYPE)
            for name in ("current", "prior")
        )
        return NoiseState(
            current,
            prior,
            {int(key): float(offset_db) for key, offset_db in overrides.items()},
            int(progress.pop("first_open_day", 0)),
            {job: int(day) for job, day in progress.items()},
        )

    async def read_calibrations(self) -> CalibrationArray:
        """Return the calibrations of `read_state`, without reading the rest."""
        stored = await self._store.read_fields(keys.CALIBRATION, ["current"])
        return decode_records([chunk for chunk in stored if chunk], CALIBRATION_DTYPE)

    def set_calibrations(
        self, writes: WriteBatch, name: CalibrationSet, calibrations: CalibrationArray
    ) -> None:
        writes.set_fields(keys.CALIBRATION, {name: encode_records(calibrations)})

    def set_override(self, writes: WriteBatch, device: str, offset_db: float | None) -> None:
        """An `offset_db` of None removes the override."""
        field = str(compute_device_key(device))
        if offset_db is None:
            writes.delete_fields(keys.CALIBRATION_OVERRIDES, [field])
        else:
            writes.set_fields(keys.CALIBRATION_OVERRIDES, {field: str(offset_db)})

    def erase_device(self, writes: WriteBatch, device: str) -> None:
        """Delete the override. The jobs remove the device from both calibration sets."""
        self.set_override(writes, device, None)

    def set_completed_day(self, writes: WriteBatch, job: str, day: int) -> None:
        writes.set_fields(keys.FINALIZATION, {job: day})

    def set_first_open_day(self, writes: WriteBatch, day: int) -> None:
        writes.set_fields(keys.FINALIZATION, {"first_open_day": day})
