"""The job that writes each device's stays and trips to the topic `device-results`."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, get_args, override

import polars as pl
from pydantic import BaseModel, Field
from pydantic_core import to_json

from stream_processor.analytics.device import build_device_tables
from stream_processor.analytics.environment.evidence import CROWD_COLUMNS, CROWD_DEVICES
from stream_processor.formats.osm import read_osm
from stream_processor.model.corrections import decode_corrections
from stream_processor.model.records import compute_device_key
from stream_processor.model.time_range import MAX_TIME_MS
from stream_processor.pipeline.crowd.context import Step
from stream_processor.pipeline.crowd.topic_job import TopicJob
from stream_processor.settings import Settings
from stream_processor.storage.history.tables import CORRECTIONS, EXPOSURE, STAYS, TRAVEL_POINTS
from stream_processor.storage.history.view import HistoryView, Selection
from stream_processor.storage.repositories.public_views import PublicViewRepository
from stream_processor.views.features import decode_properties, format_datetime_columns

TableName = Literal["stays", "trips"]
TABLE_NAMES: tuple[TableName, ...] = get_args(TableName)
SOURCE_TABLES = (STAYS, TRAVEL_POINTS, CORRECTIONS)
MAX_DEVICES_PER_STEP = 1000
MAX_ROWS_PER_STEP = 30_000
POI_INTERVAL_S = 900  # while samples arrive, because a change of the POIs makes every device stale


class _RowKey(BaseModel):
    table: TableName
    device: str
    start_ms: Annotated[int, Field(ge=-MAX_TIME_MS, le=MAX_TIME_MS)]


class DeviceResultsJob(TopicJob):
    """A group is a device, because a new stay can change the places of all its earlier ones.

    A row's id is made of its start and its index in `TABLE_NAMES`.
    """

    topic_suffix = "device-results"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._listed_sequence = 0
        self._first_days: list[int | None] = [None] * len(SOURCE_TABLES)
        self._pois = CROWD_COLUMNS.to_frame()
        self._poi_change_id, self._pois_read_at_s = "", 0.0
        self._mean_row_count = 1000.0  # of a device in the last step

    @override
    def format_key(self, group: str, row_id: int) -> bytes:
        start_ms, table_index = divmod(row_id, len(TABLE_NAMES))
        return to_json({"table": TABLE_NAMES[table_index], "device": group, "start_ms": start_ms})

    @override
    def parse_key(self, key: bytes) -> tuple[str, int]:
        parsed = _RowKey.model_validate_json(key)
        return parsed.device, _build_row_id(parsed.table, parsed.start_ms)

    @override
    def estimate_cost(self, group: str) -> float:
        row_count = self._digests.count_rows(group) or self._mean_row_count
        return max(1 / MAX_DEVICES_PER_STEP, row_count / MAX_ROWS_PER_STEP)

    @override
    def is_erased(self, step: Step, group: str) -> bool:
        return compute_device_key(group) in step.inputs.view.erasures

    @override
    async def apply_changes(self, step: Step) -> None:
        await super().apply_changes(step)
        if erased_keys := set(step.inputs.view.list_erased_keys(self.sequence)):
            devices = [*self._digests.list_groups(), *self._stale_groups]
            erased = await asyncio.to_thread(
                lambda: [name for name in devices if compute_device_key(name) in erased_keys]
            )
            self._mark_stale(erased)
            self._erased_groups.update(erased)

    @override
    async def find_stale_groups(
        self, step: Step, *, is_reset: bool, is_final: bool
    ) -> Iterable[str]:
        is_poi_read_due = (
            is_reset or is_final or time.time() > self._pois_read_at_s + POI_INTERVAL_S
        )
        has_new_pois = is_poi_read_due and await self._update_pois(step)

        def list_devices() -> list[str]:
            view = _open_newest_files(step)
            # Retention deletes partitions without a change batch.
            first_days = [min(view.list_partitions(table), default=None) for table in SOURCE_TABLES]
            has_expired = any(
                old is not None and (new is None or new > old)
                for old, new in zip(self._first_days, first_days, strict=True)
            )
            devices = self._digests.list_groups() if is_reset or has_expired or has_new_pois else []
            selection = Selection(after_sequence=0 if is_reset else self._listed_sequence)
            for table in SOURCE_TABLES:
                devices += view.read_device_names(table, selection).values()
            self._first_days, self._listed_sequence = first_days, view.sequence
            return devices

        devices = await asyncio.to_thread(list_devices)
        # Files that are not purged yet still have an erased device's name.
        if pending_keys := step.inputs.view.list_erased_keys(
            step.inputs.view.manifest.purged_sequence
        ):
            self._erased_groups.update(
                name for name in devices if compute_device_key(name) in pending_keys
            )
        return devices

    async def _update_pois(self, step: Step) -> bool:
        """Read the public POIs, and return whether their evidence about stays has changed."""
        repository, previous = PublicViewRepository(step.context.store), self._pois
        change_id = await repository.read_last_change_id()
        if change_id != self._poi_change_id:
            features = await repository.read_view("pois")
            pois = await asyncio.to_thread(decode_properties, features, CROWD_COLUMNS)
            devices = pl.col("devices").clip(upper_bound=CROWD_DEVICES[-1])  # more have no effect
            self._pois = pois.with_columns(devices).sort("lat", "lon")
        self._poi_change_id, self._pois_read_at_s = change_id, time.time()
        return not self._pois.equals(previous)

    @override
    async def compute_values(
        self, step: Step, groups: Sequence[str]
    ) -> Mapping[str, Mapping[int, bytes]]:
        values = await asyncio.to_thread(
            lambda: encode_device_rows(_open_newest_files(step), groups, self._pois, self.settings)
        )
        if values:
            self._mean_row_count = sum(map(len, values.values())) / len(values)
        return values


def encode_device_rows(
    view: HistoryView, devices: Sequence[str], pois: pl.DataFrame, settings: Settings
) -> dict[str, dict[int, bytes]]:
    """Return the JSON of the stays and trips of `devices`, by device and row id. It blocks."""
    names = {compute_device_key(device): device for device in devices}
    stays, points, corrections = (
        view.read_rows(table, Selection(device_keys=names)) for table in SOURCE_TABLES
    )
    tables = build_device_tables(
        names,
        stays,
        EXPOSURE.create_records(),
        decode_corrections(corrections),
        settings,
        travel_points=points,
        extract=read_osm(settings.osm_path) if settings.osm_path else None,
        pois=pois,
    )
    values: dict[str, dict[int, bytes]] = defaultdict(dict)
    for name, table in zip(TABLE_NAMES, (tables.stays, tables.trips), strict=True):
        encoded = format_datetime_columns(table).select(pl.struct(pl.all()).struct.json_encode())
        columns = table["device"], table["start"].dt.epoch("ms"), encoded.to_series()
        for device, start_ms, value in zip(*columns, strict=True):
            values[device][_build_row_id(name, start_ms)] = value.encode()
    return values


def _build_row_id(table: TableName, start_ms: int) -> int:
    return start_ms * len(TABLE_NAMES) + TABLE_NAMES.index(table)


def _open_newest_files(step: Step) -> HistoryView:
    """Return the step's view with the newest manifest, which lacks the expired partitions."""
    manifest = step.context.directory.read_manifest()
    batches = [batch for batch in step.inputs.view.batches if batch.sequence > manifest.sequence]
    return HistoryView(step.context.directory, manifest, batches)
