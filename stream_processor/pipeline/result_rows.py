"""Turns the output of the device kernels into changes to the history's tables."""

import numpy as np

from stream_processor.analytics.device import DeviceUpdate, get_open_records
from stream_processor.model.records import (
    DeviceStateArray,
    RecordArray,
    StayArray,
    anti_join_records,
    compute_row_keys,
    concatenate_records,
    select_records,
)
from stream_processor.settings import Settings
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.tables import EXPOSURE, READINGS, STAYS, TRAVEL_POINTS, Table

type ResultRows = dict[Table, RecordArray]


def collect_results(
    update: DeviceUpdate, states: DeviceStateArray, settings: Settings
) -> ResultRows:
    """Return the rows of `update`, and the open ones of the `states` that it has produced."""
    open_stays, open_days = get_open_records(states, settings)
    return {
        STAYS: concatenate_records([update.stays, open_stays], STAYS.dtype),
        EXPOSURE: concatenate_records([update.days, open_days], EXPOSURE.dtype),
        READINGS: update.readings,
        TRAVEL_POINTS: update.travel_points,
    }


def add_results(changes: ChangeBatch, results: ResultRows, replaced_stays: StayArray) -> None:
    """Upsert `results`, and delete those `replaced_stays` that they withdraw or shorten."""
    stays = results[STAYS]
    if len(stays):
        keys, replaced_keys = (compute_row_keys(rows, "start") for rows in (stays, replaced_stays))
        order = np.argsort(keys)
        matches = order[np.searchsorted(keys, replaced_keys, sorter=order) % len(keys)]
        is_extended = keys[matches] == replaced_keys
        is_extended &= stays["end"][matches] >= replaced_stays["end"]
        replaced_stays = select_records(replaced_stays, ~is_extended)
    changes.delete_rows(STAYS, replaced_stays)
    for table, records in results.items():
        if "received_day" in (table.dtype.names or ()):
            records["received_day"] = changes.received_day
        changes.upsert_rows(table, records)


def add_differences(
    changes: ChangeBatch, old: ResultRows, new: ResultRows, stored_stays: StayArray
) -> None:
    """Replace `old` with `new`. `stored_stays` are replaced too, whichever release found them."""
    changed = {}
    for table in new.keys() - {STAYS, EXPOSURE}:
        changes.delete_rows(table, anti_join_records(old[table], new[table], table.time_field))
        if table is TRAVEL_POINTS:  # all are written with their stays, which may have had none
            continue
        old_bytes, new_bytes = (rows[table].view(f"V{table.dtype.itemsize}") for rows in (old, new))
        is_same = np.zeros(len(new_bytes), np.bool_)
        old_keys, new_keys = (
            compute_row_keys(rows[table], table.time_field) for rows in (old, new)
        )
        _, old_indices, new_indices = np.intersect1d(old_keys, new_keys, return_indices=True)
        is_same[new_indices] = old_bytes[old_indices] == new_bytes[new_indices]
        changed[table] = select_records(new[table], ~is_same)
    add_results(
        changes, new | changed, concatenate_records([old[STAYS], stored_stays], STAYS.dtype)
    )
