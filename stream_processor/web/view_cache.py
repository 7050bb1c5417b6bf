"""An in-memory cache of the public views, which one Redis client updates for all requests.

Each view is a data frame, sorted by id, with the properties that queries filter on and each
feature's unparsed GeoJSON. An update builds a new frame and replaces the reference, so a query in
another thread always sees a consistent one. Noise clusters are stored by window, because an update
replaces whole windows.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl
from pydantic_core import from_json, to_json

from stream_processor.model.views import VIEWS, View
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.views import map_layers
from stream_processor.views.client import Client, Update

MAX_BUFFERED_EVENTS = 1000
TIME_PROPERTIES = {"start": pl.String, "end": pl.String}
INDEXED_PROPERTIES: dict[View, dict[str, pl.DataType | type[pl.DataType]]] = {
    "pois": {"poi": pl.String, "visits": pl.Int64, "radius_m": pl.Float64},
    "cells": {
        "cell": pl.String,
        **dict.fromkeys(map_layers.MERGED_LEVEL_COLUMNS, pl.Float32),
        "hourly_db": pl.List(pl.Float32),
    },
    "noise": {**TIME_PROPERTIES, "devices": pl.Int64, "calibrated_db": pl.Float64},
    "alerts": {**TIME_PROPERTIES, "level_db": pl.Float64},
}


class ChangeEvent(NamedTuple):
    """A server-sent event. `sequence` is local to this process; `position` is the event's id."""

    sequence: int
    position: str
    name: str
    data: str


def _build_view_frame(view: View, ids: Iterable[str], features: Iterable[bytes]) -> pl.DataFrame:
    body = pl.Series("body", list(features), pl.Binary).cast(pl.String)
    properties = pl.Struct({"lat": pl.Float64, "lon": pl.Float64, **INDEXED_PROPERTIES[view]})
    rows = body.str.json_decode(pl.Struct({"properties": properties})).struct[0].struct.unnest()
    rows = rows.with_columns(pl.Series("id", list(ids), pl.String), body)
    if view == "cells":
        return rows.cast({"hourly_db": pl.Array(pl.Float32, map_layers.HOURS_PER_DAY)})
    if "start" in rows.columns:
        times = pl.col(*TIME_PROPERTIES).str.to_datetime("%+", time_unit="ms", time_zone="UTC")
        return rows.with_columns(times)
    return rows


def _build_cluster_frame(start: str, collection: bytes) -> pl.DataFrame:
    features = from_json(collection)["features"]
    ids = (f"{start:0>11}-{index:06}" for index in range(len(features)))
    return _build_view_frame("noise", ids, map(to_json, features))


class ViewCache:
    """The current public views, and the last `MAX_BUFFERED_EVENTS` change `events`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._views = {view: _build_view_frame(view, [], []) for view in VIEWS}
        self._clusters_by_window: dict[str, pl.DataFrame] = {}
        self._is_loaded = False
        self._event_added = asyncio.Event()
        self.window_levels = map_layers.compute_window_levels(self._views["noise"])
        self.events: deque[ChangeEvent] = deque(maxlen=MAX_BUFFERED_EVENTS)
        self.is_closed = False

    @property
    def is_connected(self) -> bool:
        return self._is_loaded and self._client.is_connected

    def get_rows(self, view: View) -> pl.DataFrame:
        """Return the frame of `view`. Raises `ServiceUnavailableError` before the first load."""
        if not self._is_loaded:
            raise ServiceUnavailableError("the results have not been read from Redis yet")
        return self._views[view]

    async def follow_updates(self) -> None:
        """Apply each update from Redis and append its event, until canceled."""
        async for update in self._client.follow():
            await asyncio.to_thread(self._apply_update, update)
            if not update.is_snapshot:
                change = {"view": update.view, "put": list(update.put), "delete": update.delete}
                self._append_event(update.stream_id, "change", to_json(change).decode())
            elif update.view == VIEWS[-1]:
                self._is_loaded = True
                self._append_event(update.stream_id, "reset", "{}")

    async def wait_for_event(self, timeout_s: float) -> None:
        """Return when an event is appended or the cache is closed, or after `timeout_s`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._event_added.wait()

    def close(self) -> None:
        """Set `is_closed` and wake all callers of `wait_for_event`."""
        self.is_closed = True
        self._event_added.set()

    def _append_event(self, position: str, name: str, data: str) -> None:
        self.events.append(
            ChangeEvent(self.events[-1].sequence + 1 if self.events else 0, position, name, data)
        )
        self._event_added.set()
        self._event_added = asyncio.Event()

    def _apply_update(self, update: Update) -> None:
        if update.view == "noise":
            self._apply_noise_update(update)
            return
        current = self._views[update.view]
        unchanged = current.filter(
            ~pl.col("id").is_in([*update.put, *update.delete]) & (not update.is_snapshot)
        )
        updated = _build_view_frame(update.view, update.put, update.put.values())
        self._views[update.view] = pl.concat([unchanged, updated]).sort("id")

    def _apply_noise_update(self, update: Update) -> None:
        stale_starts = (
            list(self._clusters_by_window) if update.is_snapshot else [*update.put, *update.delete]
        )
        updated = {
            start: _build_cluster_frame(start, collection)
            for start, collection in update.put.items()
        }
        for start in stale_starts:
            self._clusters_by_window.pop(start, None)
        self._clusters_by_window.update(updated)
        empty = self._views["noise"].clear()
        sorted_frames = (
            self._clusters_by_window[start] for start in sorted(self._clusters_by_window, key=int)
        )
        self._views["noise"] = pl.concat([empty, *sorted_frames], rechunk=False)
        unchanged = self.window_levels.filter(
            ~pl.col("start").is_in([int(start) for start in stale_starts])
        )
        self.window_levels = pl.concat(
            [unchanged, map_layers.compute_window_levels(pl.concat([empty, *updated.values()]))]
        )
