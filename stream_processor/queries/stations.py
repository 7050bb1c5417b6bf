"""The series of the public stations, from their archived samples."""

import asyncio
from collections.abc import Sequence

import polars as pl

from stream_processor.analytics.noise.stations import build_station_table
from stream_processor.model.stations import compute_station_keys
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.history.tables import SAMPLES
from stream_processor.storage.history.view import Selection
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.noise import NoiseRepository


async def query_station_series(
    store: Store, settings: Settings, names: Sequence[str], period: TimeRange
) -> pl.DataFrame:
    """Return the `stations` table of those `names` that are public stations."""
    state, view = await NoiseRepository(store).read_state(), await open_history(store)
    selection = Selection(period=period, device_keys=compute_station_keys(names).tolist())

    def read_series() -> pl.DataFrame:
        samples = view.read_rows(SAMPLES, selection)
        return build_station_table(samples, "noise_db", state.overrides_db, settings)

    return await asyncio.to_thread(read_series)
