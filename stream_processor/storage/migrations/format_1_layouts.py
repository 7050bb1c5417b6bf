"""The keys and record layouts that only format 1 has. Nothing here may change.

Fields have the names of their current counterparts, because they are converted by name.
"""

from typing import Any

import numpy as np

from stream_processor.model.records import RecordArray

EVENT_QUEUE = "private:facts"
READING_HOURS = "private:blocks"
FINALIZED_DAYS = "private:frozen:days"
FINALIZED_TOTALS = "private:frozen:totals"
FINALIZED_CLUSTERS = "private:frozen:clusters"
EXPIRED_DAYS = "private:expired"
CROWD_LEASE = "private:lease:crowd"
READINGS = "private:readings:{hour}"
SAMPLES = "private:samples:{day}:{device}"
CHECKPOINTS = "private:checkpoints:{device}"
STAYS = "private:stays:{device}"
EXPOSURE = "private:days:{device}"
CHECK_INS = "private:check-ins:{device}"
CORRECTIONS = "private:corrections:{device}"
DEVICE_KEYS = (CHECKPOINTS, STAYS, EXPOSURE, CHECK_INS, CORRECTIONS)

# The value of a field that format 1 lacks, by name. Any other is NaN in a table and 0 in a state.
MISSING_VALUES: dict[str, Any] = {"mode": -1, "indoor": -1}


def _build_dtype(*groups: tuple[str, Any]) -> np.dtype[np.void]:
    """Each group has field names, separated by spaces, and their common type."""
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()])


_POSITION = "lat_e7 lon_e7", "<i4"
_MEAN = _build_dtype(("total weight", "<f4"))

SAMPLE_DTYPE = _build_dtype(
    ("time", "<i8"),
    _POSITION,
    ("accuracy_m noise_db light_lux speed_mps", "<f4"),
    ("charging activity", "i1"),
)
READING_DTYPE = _build_dtype(
    ("device", "<u8"),
    ("time", "<i8"),
    _POSITION,
    ("level_db", "<f4"),
    ("accuracy_m", "<u2"),
    ("surroundings", "u1"),
    ("near_sleep_location", "?"),
)
STAY_DTYPE = _build_dtype(
    ("device", "<u8"),
    ("start end", "<i8"),
    _POSITION,
    ("accuracy_m", "<f4"),
    ("samples inferred_s", "<i4"),
    ("indoor outdoor private public laeq_db light_lux trip_m", "<f4"),
    ("trip_activity", "i1"),
    ("received_day", "<u2"),
    ("open", "?"),
)
EXPOSURE_DTYPE = _build_dtype(
    ("device", "<u8"),
    ("day", "<i4"),
    ("received_day", "<u2"),
    ("periods", (_MEAN, 3)),
    ("indoor outdoor travel", _MEAN),
    ("slots", ("<u2", 6)),
)
CLUSTER_DTYPE = _build_dtype(
    ("start", "<i8"),
    ("lat lon", "<f8"),
    ("devices outlier_count", "<i4"),
    ("level_db calibrated_db", "<f4"),
    ("calibrated_device_count", "<i4"),
    ("uncertainty_db", "<f4"),
    ("is_blurred", "?"),
)

_CANDIDATE = _build_dtype(
    ("start_ms last_distinct_fix_ms last_precise_fix_ms last_fix_ms", "<i8"),
    _POSITION,
    ("north_m east_m weight accuracy_m error_m east_scale", "<f4"),
    ("fix_count inferred_s", "<i4"),
)
_TRACK = _build_dtype(
    ("current next", _CANDIDATE),
    ("time_ms", "<i8"),
    _POSITION,
    ("last_continuous_fix_ms exit_time_ms", "<i8"),
    ("exit_m", "<f4"),
    ("away_fix_count", "<i4"),
)
_VISIT = _build_dtype(
    ("indoor outdoor private public energy log_light", _MEAN),
    ("mode_counts trip_mode_counts", ("<i4", 3)),
    ("trip_m", "<f4"),
)
_PATH = _build_dtype(
    ("previous last", _build_dtype(_POSITION)), ("segment_m", "<f4"), ("is_fast", "?")
)
_SLOT = _build_dtype(
    ("accuracy_m light_lux charging indoor energy", _MEAN),
    ("activity_counts", ("<i4", 4)),
    ("first_noise_ms last_noise_ms", "<i8"),
    ("has_fix has_speed", "?"),
)
_MICROPHONE = _build_dtype(
    ("run_start_ms run_end_ms", "<i8"),
    ("run_db", "<f4"),
    ("is_stuck", "?"),
    ("period_index slot_count", "<i4"),
    ("low_db high_db", ("<f4", 2)),
)
_STATE = _build_dtype(
    ("device", "<u8"),
    ("last_time_ms", "<i8"),
    ("track", _TRACK),
    ("current next", _VISIT),
    ("path", _PATH),
    ("slot", _SLOT),
    ("hour", "u1"),
    ("previous_noise_ms", "<i8"),
    ("history", _build_dtype(("last_update_ms", ("<i8", 6)), ("features", ("<f4", 24)))),
    ("microphone", _MICROPHONE),
    (
        "pending_reading",
        _build_dtype(("time_ms", "<i8"), ("energy", _MEAN), ("surroundings", "u1")),
    ),
    ("sleep_location", _build_dtype(_POSITION, ("is_known", "?"))),
    ("fix_accuracy_m", "<f4"),
    ("day", EXPOSURE_DTYPE),
    ("pending_exposure", _build_dtype(("indoor outdoor all", _MEAN))),
)
STORED_STATE_DTYPE = _build_dtype(("state", _STATE), ("received_day", "<u2"))


def convert_records(
    old: RecordArray, dtype: np.dtype[np.void], missing_float: float = np.nan
) -> RecordArray:
    """Return `old` as records of `dtype`, with each field copied by name."""
    records = np.zeros(old.shape, dtype)
    for name in dtype.names or ():
        field_type = dtype[name].base
        if name not in (old.dtype.names or ()):
            records[name] = MISSING_VALUES.get(name, missing_float if field_type.kind == "f" else 0)
        elif field_type.names:
            records[name] = convert_records(old[name], field_type, missing_float)
        else:
            records[name] = old[name]
    return records
