"""Reads a namespace's archived samples as the input of a replay."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import polars as pl

from stream_processor.formats import REJECTED_COLUMNS, SampleBatch
from stream_processor.model.commands import CalibrationOverrideCommand, Command, CorrectionCommand
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import RecordArray, compute_device_key
from stream_processor.model.samples import SAMPLE_COLUMNS
from stream_processor.model.time_range import MAX_TIME_MS, TimeRange
from stream_processor.storage.base import Store
from stream_processor.storage.history.columns import convert_to_frame
from stream_processor.storage.history.tables import CHECK_INS, CORRECTIONS, SAMPLES
from stream_processor.storage.history.view import HistoryView, Selection
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.bundle import Repositories

# Homes are recognized from earlier nights, and a stay may end after the period.
CONTEXT_BEFORE_MS, CONTEXT_AFTER_MS = 7 * DAY_MS, DAY_MS


def add_context(period: TimeRange) -> TimeRange:
    """Return the range of the samples that the results of `period` need."""
    return TimeRange(
        max(period.start_ms - CONTEXT_BEFORE_MS, 0),
        min(period.end_ms + CONTEXT_AFTER_MS, MAX_TIME_MS),
    )


@dataclass(frozen=True)
class ArchivedSamples:
    view: HistoryView
    names: dict[int, str]  # by device key
    overrides_db: dict[int, float]

    @classmethod
    async def open(cls, store: Store) -> Self:
        view, repositories = await open_history(store), await Repositories.open(store)
        devices = await repositories.states.list_devices()
        names = await asyncio.to_thread(
            lambda: {compute_device_key(name): name for name in devices}
        )
        return cls(view, names, (await repositories.noise.read_state()).overrides_db)

    def read_batches(self, period: TimeRange) -> Iterator[SampleBatch]:
        """Yield the corrections and overrides, and then each partition's samples of `period`."""
        no_rejections = REJECTED_COLUMNS.to_frame()
        yield SampleBatch(SAMPLE_COLUMNS.to_frame(), no_rejections, self._read_commands())
        check_ins = self._add_names(self.view.read_rows(CHECK_INS, Selection(period=period)))
        labels = check_ins.select("device", "time", "label")
        for day in self.view.list_partitions(SAMPLES):
            selection = Selection(period=period, received_days=range(day, day + 1))
            samples = self._add_names(self.view.read_rows(SAMPLES, selection))
            samples = samples.join(labels, ["device", "time"], "left")
            yield SampleBatch(
                samples.select(SAMPLE_COLUMNS.names()).cast(SAMPLE_COLUMNS), no_rejections
            )

    def _add_names(self, records: RecordArray) -> pl.DataFrame:
        schema = {"device_key": pl.UInt64, "device": pl.String}
        names = pl.DataFrame(list(self.names.items()), schema, orient="row")
        return convert_to_frame(records).join(names, "device_key")

    def _read_commands(self) -> list[Command]:
        records = self.view.read_rows(CORRECTIONS)
        corrections = self._add_names(records[~records["undone"]]).with_columns(
            time=pl.col("time").dt.epoch("ms") / 1000, received_ms=pl.col("received").dt.epoch("ms")
        )
        fields = [name for name in CorrectionCommand.model_fields if name in corrections]
        return [
            *(CorrectionCommand(**row) for row in corrections.select(fields).to_dicts()),
            *(
                CalibrationOverrideCommand(
                    device=self.names[key], received_ms=0, offset_db=offset_db
                )
                for key, offset_db in self.overrides_db.items()
                if key in self.names
            ),
        ]
