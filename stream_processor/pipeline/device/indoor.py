"""Stores indoor positions. They have no device state, so the history identifies duplicates."""

import asyncio
from collections import Counter
from collections.abc import Sequence

import polars as pl

from stream_processor.model.commands import ErasureCommand
from stream_processor.model.indoor import IS_INDOOR_SAMPLE, to_indoor_records
from stream_processor.model.records import compute_device_key
from stream_processor.model.samples import SAMPLE_COLUMNS
from stream_processor.model.time_range import TimeRange
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.tables import INDOOR_SAMPLES
from stream_processor.storage.history.view import Selection
from stream_processor.storage.history_reader import HistoryReader

_HAS_MEASUREMENT = pl.any_horizontal(
    pl.col(name).is_not_null() for name in SAMPLE_COLUMNS if name not in ("device", "time")
)


async def store_indoor_samples(
    samples: pl.DataFrame, history: HistoryReader, changes: ChangeBatch, counts: Counter[str]
) -> pl.DataFrame:
    """Add the new indoor positions of the decoded `samples` to `changes` and `counts`.

    Returns:
        The ordinary samples, and the indoor ones that also have a measurement. Those are left out
        of `counts`, because the caller processes and counts them.
    """
    indoor = samples.filter(IS_INDOOR_SAMPLE)
    if indoor.is_empty():
        return samples
    keys = {name: compute_device_key(name) for name in indoor["device"].unique()}
    rows = indoor.with_columns(
        pl.col("device").replace_strict(keys, return_dtype=pl.UInt64),
        pl.col("time").cast(pl.Int64),
        is_counted=~_HAS_MEASUREMENT,
    )
    times_ms = rows["time"].to_numpy()
    period = TimeRange(int(times_ms.min()), int(times_ms.max()) + 1)
    view, selection = await history.open_view(), Selection(period=period, device_keys=keys.values())
    stored = await asyncio.to_thread(view.read_rows, INDOOR_SAMPLES, selection)
    stored_keys = pl.DataFrame({name: stored[name].copy() for name in ("device", "time")})
    new_rows = rows.unique(stored_keys.columns, keep="first", maintain_order=True).join(
        stored_keys, stored_keys.columns, "anti"
    )
    changes.names.update({key: name for name, key in keys.items()})
    changes.upsert_rows(INDOOR_SAMPLES, to_indoor_records(new_rows))
    accepted_count = int(new_rows["is_counted"].sum())
    counts.update(
        accepted=accepted_count, duplicates=int(rows["is_counted"].sum()) - accepted_count
    )
    return samples.filter(~IS_INDOOR_SAMPLE | _HAS_MEASUREMENT)


async def read_future_times(
    history: HistoryReader, requests: Sequence[ErasureCommand]
) -> dict[str, int]:
    """Return the newest indoor time of each device whose clock is ahead of the `requests`."""
    names = {compute_device_key(request.device): request.device for request in requests}
    period = TimeRange(min(request.received_ms for request in requests))
    view, selection = await history.open_view(), Selection(period=period, device_keys=names)
    rows = await asyncio.to_thread(view.read_rows, INDOOR_SAMPLES, selection)
    return {names[key]: time_ms for key, time_ms in sorted(rows[["device", "time"]].tolist())}
