"""The stored form of participants' corrections, and the effect of repeating or undoing one."""

from collections.abc import Sequence

import numpy as np

from edge_agent.schema import MODES, Correction
from stream_processor.model.commands import CorrectionCommand
from stream_processor.model.records import CORRECTION_DTYPE, RecordArray, compute_device_key


def encode_correction(command: CorrectionCommand, received_day: int) -> RecordArray:
    """Return the record of `command`. An undo has the key of the record that it replaces."""
    record = np.zeros(1, CORRECTION_DTYPE)
    record["device"], record["time"] = (
        compute_device_key(command.device),
        round(command.time * 1000),
    )
    record["received"], record["received_day"] = command.received_ms, received_day
    record["undone"] = bool(command.undo)
    for name in ("indoor", "public"):
        record[name] = -1 if (label := getattr(command, name)) is None else label
    record["mode"] = MODES.index(command.mode) if command.mode else -1
    return record


def decode_corrections(records: RecordArray) -> dict[int, list[Correction]]:
    """Return the corrections that are in effect, by device key and oldest first."""
    records = records[np.argsort(records["received"], kind="stable")]
    corrections: dict[int, list[Correction]] = {}
    for record in records[~records["undone"]]:
        indoor, public = (
            None if record[name] < 0 else bool(record[name]) for name in ("indoor", "public")
        )
        mode = MODES[record["mode"]] if record["mode"] >= 0 else None
        correction = Correction.model_construct(
            time=int(record["time"]) / 1000, indoor=indoor, public=public, mode=mode
        )
        corrections.setdefault(int(record["device"]), []).append(correction)
    return corrections


def merge_correction(
    corrections: Sequence[Correction], command: CorrectionCommand
) -> list[Correction]:
    """Return one device's `corrections` after `command`, as storing its record would."""
    fields = command.model_dump(include=Correction.model_fields.keys() - {"undo"})
    fields["time"] = round(command.time * 1000) / 1000
    correction = Correction.model_construct(**fields)
    others = [other for other in corrections if other.model_dump() != correction.model_dump()]
    return others if command.undo else [*others, correction]
