"""What the noise map's job computes besides its public view. The job restores it if it is lost."""

import asyncio
import io
import secrets
from collections.abc import Collection, Mapping
from typing import Literal

import numpy as np
import polars as pl

from stream_processor.analytics.noise_map.cells import CitySummary
from stream_processor.analytics.noise_map.parameters import Offsets
from stream_processor.analytics.noise_map.runs import CellIndex
from stream_processor.model.map_records import INTERVAL_DTYPE, IntervalArray
from stream_processor.model.views import View
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch

# All but the first are private: they have device keys, or results of single devices.
MapTableName = Literal[
    "streets", "offsets", "unfiltered_cells", "unfiltered_pois", "unfiltered_noise"
]
UNFILTERED_TABLES: dict[View, MapTableName] = {
    "cells": "unfiltered_cells",
    "pois": "unfiltered_pois",
    "noise": "unfiltered_noise",
}

# A field's name includes the version of its format.
FORMAT_SUFFIX = ":1"


class NoiseMapRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def _read_field(self, name: str) -> bytes | None:
        return (await self._store.read_fields(keys.MAP_RESULTS, [name + FORMAT_SUFFIX]))[0]

    async def read_city(self) -> CitySummary | None:
        """Return the summary of the last refit, or None if there has been none."""
        encoded = await self._read_field("city")
        return CitySummary.model_validate_json(encoded) if encoded else None

    def set_city(self, writes: WriteBatch, city: CitySummary) -> None:
        writes.set_fields(keys.MAP_RESULTS, {"city" + FORMAT_SUFFIX: city.model_dump_json()})

    async def read_table(self, name: MapTableName) -> pl.DataFrame | None:
        encoded = await self._read_field(name)
        return await asyncio.to_thread(pl.read_parquet, io.BytesIO(encoded)) if encoded else None

    async def read_revision(self, name: MapTableName) -> bytes | None:
        """Return a value that changes whenever the table does."""
        return await self._read_field(f"{name}:revision")

    async def read_offsets(self) -> pl.DataFrame:
        table = await self.read_table("offsets")
        return Offsets().to_frame() if table is None else table

    def set_table(self, writes: WriteBatch, name: MapTableName, table: pl.DataFrame | None) -> None:
        """A `table` of None deletes it."""
        fields = [name + FORMAT_SUFFIX, f"{name}:revision{FORMAT_SUFFIX}"]
        if table is None:
            writes.delete_fields(keys.MAP_RESULTS, fields)
            return
        table.write_parquet(buffer := io.BytesIO(), compression_level=1)
        values: list[bytes | str] = [buffer.getvalue(), secrets.token_hex(8)]
        writes.set_fields(keys.MAP_RESULTS, dict(zip(fields, values, strict=True)))

    async def read_unfiltered_views(self) -> dict[View, pl.DataFrame] | None:
        tables = {view: await self.read_table(name) for view, name in UNFILTERED_TABLES.items()}
        present = {view: table for view, table in tables.items() if table is not None}
        return present if len(present) == len(tables) else None

    def set_unfiltered_views(self, writes: WriteBatch, tables: Mapping[View, pl.DataFrame]) -> None:
        """Those that `tables` lacks are deleted."""
        for view, name in UNFILTERED_TABLES.items():
            self.set_table(writes, name, tables.get(view))

    async def list_interval_cells(self) -> set[int]:
        fields = await self._store.list_fields(keys.MAP_INTERVALS)
        return {int(field.removesuffix(FORMAT_SUFFIX)) for field in fields}

    async def read_intervals(self, cell: int | None = None) -> IntervalArray:
        """Return the intervals of the open observations, of all cells or of `cell`."""
        if cell is None:
            values = list((await self._store.read_hash(keys.MAP_INTERVALS)).values())
        else:
            fields = await self._store.read_fields(keys.MAP_INTERVALS, [f"{cell}{FORMAT_SUFFIX}"])
            values = [value for value in fields if value]
        return np.frombuffer(b"".join(values), INTERVAL_DTYPE)

    def replace_intervals(
        self, writes: WriteBatch, cells: Collection[int], intervals: IntervalArray
    ) -> None:
        """Set the intervals of `cells` to their part of `intervals`, which is sorted by cell."""
        index = CellIndex(intervals["cell"])
        parts = dict(
            zip(index.cells.tolist(), np.split(intervals, index.row_counts.cumsum()), strict=False)
        )
        writes.set_fields(
            keys.MAP_INTERVALS,
            {f"{cell}{FORMAT_SUFFIX}": parts[cell].tobytes() for cell in cells if cell in parts},
        )
        writes.delete_fields(
            keys.MAP_INTERVALS, [f"{cell}{FORMAT_SUFFIX}" for cell in cells if cell not in parts]
        )
